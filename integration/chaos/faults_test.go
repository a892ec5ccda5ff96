//go:build integration

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// leaseTime is how long a silent process keeps its work.
const leaseTime = 3 * time.Second

// fault breaks something, and returns once it has mended it.
type fault struct {
	name   string
	inject func(*rand.Rand)
}

// lane is faults that strike one after another, with up to rest between them.
type lane struct {
	rest   time.Duration
	faults []fault
}

// storm runs the lanes side by side, so that their faults overlap, and each in a
// shuffled order. It returns how often each fault struck, once all have and enough says so.
func storm(t *testing.T, enough func(faults int) bool, lanes ...lane) map[string]int {
	t.Helper()
	var mu sync.Mutex
	counts, total, kinds := map[string]int{}, 0, 0
	over := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return t.Failed() || len(counts) == kinds && enough(total)
	}
	for _, l := range lanes {
		kinds += len(l.faults)
	}
	var running sync.WaitGroup
	for _, l := range lanes {
		running.Go(func() {
			random := dice(l.faults[0].name)
			for order := []int(nil); !over(); order = order[1:] {
				if len(order) == 0 {
					order = random.Perm(len(l.faults))
				}
				f := l.faults[order[0]]
				sleepUpTo(random, l.rest)
				t.Logf("%s %s", time.Now().Format("15:04:05.000"), f.name)
				f.inject(random)
				mu.Lock()
				counts[f.name]++
				total++
				mu.Unlock()
			}
		})
	}
	if running.Wait(); t.Failed() {
		t.Fatalf("failed with -seed %d", *seed)
	}
	return counts
}

// once is enough for a storm in which each fault need strike only once.
func once(int) bool { return true }

// fleet is the processes of one service. None may exit unless it is told to.
type fleet struct {
	t       *testing.T
	name    string
	launch  func(index int) *proctest.Process
	members []*proctest.Process
}

func startFleet(t *testing.T, name string, size int, launch func(index int) *proctest.Process) *fleet {
	t.Helper()
	f := &fleet{t: t, name: name, launch: launch}
	f.resize(size)
	return f
}

// startService starts copies of one command.
func startService(t *testing.T, shell proctest.Shell, name string, size int, program string, args ...string) *fleet {
	t.Helper()
	return startFleet(t, name, size, func(int) *proctest.Process { return shell.Start(program, args...) })
}

// resize starts processes, or stops the oldest, which must drain and exit 0.
func (f *fleet) resize(size int) {
	f.t.Helper()
	for len(f.members) < size {
		p := f.launch(len(f.members))
		p.AwaitLog("serving")
		f.members = append(f.members, p)
	}
	for len(f.members) > size {
		f.alive(0).Stop()
		f.members = slices.Delete(f.members, 0, 1)
	}
}

func (f *fleet) alive(index int) *proctest.Process {
	f.t.Helper()
	p := f.members[index]
	if p.Exited() {
		f.t.Fatalf("%s ended by itself, with %v", p, p.State())
	}
	return p
}

func (f *fleet) kill() fault {
	return fault{"kill -9 a " + f.name, func(random *rand.Rand) {
		p := f.alive(random.IntN(len(f.members)))
		p.Kill()
		sleepUpTo(random, leaseTime/2)
		starts := strings.Count(p.Stderr(), "serving")
		p.Restart()
		proctest.Eventually(f.t, p.String()+" to serve again", func() bool {
			return p.Exited() || strings.Count(p.Stderr(), "serving") > starts
		})
	}}
}

// pause mostly outlasts the lease, so that the sleeper wakes after its work was taken over.
func (f *fleet) pause() fault {
	return fault{"pause a " + f.name, func(random *rand.Rand) {
		p := f.alive(random.IntN(len(f.members)))
		p.Pause()
		time.Sleep(leaseTime * 3 / 4)
		sleepUpTo(random, leaseTime)
		p.Resume()
	}}
}

// rescale changes to another number of processes, from one to four.
func (f *fleet) rescale() fault {
	return fault{"rescale the " + f.name + "s", func(random *rand.Rand) {
		f.resize(1 + (len(f.members)+random.IntN(3))%4)
	}}
}

func (f *fleet) lane(rest time.Duration) lane {
	return lane{rest, []fault{f.kill(), f.pause(), f.rescale()}}
}
