//go:build integration

package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

const ordersSubject = "orders.new"

// An operator looks after the pipeline orders, with the commands and the advice that a user has.
type operator struct {
	t       *testing.T
	shell   proctest.Shell
	target  folder
	random  *rand.Rand
	cluster *proctest.NATS
	js      jetstream.JetStream
	chances chan struct{} // for a fault
	steps   string        // so far
}

func (o *operator) moveTo(cluster *proctest.NATS) {
	o.cluster, o.js, o.shell = cluster, cluster.JetStream(), o.shell.With("NATS_URL="+cluster.URL())
}

func (o *operator) step(name string) {
	o.steps += name
	o.t.Logf("%s STEP: %s", time.Now().Format("15:04:05.000"), name)
}

// stay lets the pipeline run for a tenth of -life, with a fault now and then.
func (o *operator) stay() {
	for left := *lifeFor / 10; left > 0; left -= 2 * leaseTime {
		o.tempt()
		time.Sleep(min(left, 2*leaseTime))
	}
}

// tempt starts a fault, unless one is under way. Faults follow the work and not the clock, so a slow machine gets no more of them.
func (o *operator) tempt() {
	select {
	case o.chances <- struct{}{}:
	default:
	}
}

// serveUnderFaults runs two of each service during some work, and kills them and the NATS servers.
// A -life of a minute or more also pauses them, and changes the streams' leaders.
func (o *operator) serveUnderFaults(work func()) {
	long := *lifeFor >= time.Minute
	faults := clusterFaults(o.t, o.cluster)
	if !long {
		faults = faults[:1]
	}
	var fleets []*fleet
	for _, role := range []string{"writer", "finalizer", "keyed-worker"} {
		f := startService(o.t, o.shell, role, 2, "millrace", role)
		if fleets, faults = append(fleets, f), append(faults, f.kill()); long {
			faults = append(faults, f.pause())
		}
	}
	calm := background(o.t, func(ctx context.Context) {
		for random := dice("faults of " + o.steps); ; {
			for _, i := range random.Perm(len(faults)) {
				select {
				case <-o.chances:
				case <-ctx.Done():
					return
				}
				sleepUpTo(random, time.Second)
				o.t.Logf("%s %s", time.Now().Format("15:04:05.000"), faults[i].name)
				faults[i].inject(random)
			}
		}
	})
	work()
	calm()
	for _, f := range fleets {
		f.resize(0)
	}
}

// try gives a command until it succeeds or is refused, or the pipeline has halted. An outage of NATS fails some.
func (o *operator) try(input string, args ...string) (p *proctest.Process) {
	o.t.Helper()
	for tries := 1; ; tries++ {
		shell := o.shell
		shell.Stdin = strings.NewReader(input)
		p = shell.Start("millrace", args...)
		if <-p.Done(); p.Wait() != 1 || tries == 4 || regexp.MustCompile("is halted|timed out after").MatchString(p.Stderr()) {
			return p
		}
		o.t.Logf("%v failed: %s", args, p.Stderr())
		time.Sleep(leaseTime)
	}
}

func (o *operator) run(args ...string) string {
	o.t.Helper()
	return o.try("", args...).Want(0).Stdout()
}

// insist kills a command within its first moments, and gives it again.
func (o *operator) insist(input string, args ...string) string {
	o.t.Helper()
	shell := o.shell
	shell.Stdin = strings.NewReader(input)
	o.tempt()
	first := shell.Start("millrace", args...)
	sleepUpTo(o.random, 200*time.Millisecond)
	first.Kill()
	return o.try(input, args...).Want(0).Stdout()
}

func (o *operator) wait() { o.t.Helper(); o.run("wait", "orders", "--timeout", patience.String()) }

// revise makes a revision after what has been published, and returns the first sequence of each.
func (o *operator) revise(flags ...string) (firsts []uint64) {
	o.t.Helper()
	o.wait()
	o.insist("", append([]string{"update", "orders"}, flags...)...)
	var status struct {
		Pipelines []struct{ Revisions []struct{ First uint64 } }
	}
	must(o.t, json.Unmarshal([]byte(o.run("status", "orders", "--json")), &status))
	for _, r := range status.Pipelines[0].Revisions {
		firsts = append(firsts, r.First)
	}
	return firsts
}

func (o *operator) pause() (through uint64) {
	o.t.Helper()
	return numberAfter(o.t, "sequence ", o.insist("", "pause", "orders", "--timeout", patience.String()))
}

func (o *operator) delete() {
	o.t.Helper()
	if p := o.try("", "delete", "orders"); !strings.Contains(p.Stderr(), "no such pipeline") {
		p.Want(0)
	}
}

func numberAfter(t *testing.T, words, text string) uint64 {
	t.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(words) + `(\d+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("want a number after %q in:\n%s", words, text)
	}
	n, err := strconv.ParseUint(match[1], 10, 64)
	must(t, err)
	return n
}

type letter struct {
	ID   string `json:"id"`
	Data string `json:"data"`
}

func (o *operator) pending(flags ...string) (letters []letter) {
	o.t.Helper()
	for line := range strings.Lines(o.run(append([]string{"dead-letters", "orders", "--pending"}, flags...)...)) {
		var l letter
		must(o.t, json.Unmarshal([]byte(line), &l))
		letters = append(letters, l)
	}
	return letters
}

// mend replays the letters of all that has been published, each as the event that it should have been.
func (o *operator) mend(w oracle.Workload) {
	o.t.Helper()
	o.wait()
	w.BadEvery = 0
	var lines bytes.Buffer
	for _, l := range o.pending() {
		l.Data = string(w.Line(int(numberAfter(o.t, `{"id":`, l.Data))))
		must(o.t, json.NewEncoder(&lines).Encode(l))
	}
	o.t.Logf("replaying %d letters", bytes.Count(lines.Bytes(), []byte("\n")))
	o.insist(lines.String(), "replay", "orders", "-")
}

// checkState wants each event of these source sequences once in the state, or as a pending letter.
func (o *operator) checkState(first, last uint64) {
	o.t.Helper()
	type totals struct {
		Count uint64
		IDs   uint64 `json:"sum(id)"`
	}
	var want, got totals
	add := func(to *totals, event []byte) {
		var id uint64
		_, err := fmt.Sscanf(string(event), `{"id":%d`, &id)
		must(o.t, err)
		to.Count, to.IDs = to.Count+1, to.IDs+id
	}
	seq := uint64(0)
	for data := range stored(o.t, o.js, ordersSubject) {
		if seq++; first <= seq && seq <= last {
			for event := range bytes.Lines(data) {
				add(&want, event)
			}
		}
	}
	for _, l := range o.pending("--stage", "keyed") {
		add(&got, []byte(l.Data))
	}
	for line := range strings.Lines(o.run("state", "orders")) {
		var key struct{ State totals }
		must(o.t, json.Unmarshal([]byte(line), &key))
		got.Count, got.IDs = got.Count+key.State.Count, got.IDs+key.State.IDs
	}
	if got != want || want.Count == 0 {
		o.t.Fatalf("with -seed %d, the state of sequences %d to %d has %+v, want %+v", *seed, first, last, got, want)
	}
}

func (o *operator) tool(args ...string) *proctest.Process {
	o.t.Helper()
	path, err := exec.LookPath("nats")
	must(o.t, err)
	return o.shell.Exec(path, append([]string{"--no-context"}, args...)...)
}

// backUp tries until it has every stream, which the death of a server can prevent.
func (o *operator) backUp() {
	o.t.Helper()
	proctest.Eventually(o.t, "a whole backup", func() bool {
		dir := filepath.Join(o.shell.Dir, "backup")
		must(o.t, os.RemoveAll(dir))
		p := o.tool("backup", "account", "--force", "--critical-warnings", dir)
		if p.Wait() != 0 {
			o.t.Logf("the backup is not whole:\n%s%s", p.Stdout(), p.Stderr())
		}
		return p.Wait() == 0
	})
}

// restore begins again if the tool fails, as it now and then does on a cluster.
func (o *operator) restore() {
	o.t.Helper()
	proctest.Eventually(o.t, "a whole restore", func() bool {
		p := o.tool("backup", "restore", "account", "backup")
		if p.Wait() == 0 {
			return true
		}
		o.t.Logf("the restore failed:\n%s", p.Stderr())
		streams, err := os.ReadDir(filepath.Join(o.shell.Dir, "backup"))
		must(o.t, err)
		for _, stream := range streams {
			_ = o.js.DeleteStream(o.t.Context(), stream.Name()) // one that stays fails the next try
		}
		return false
	})
}

func (o *operator) lastSequence() uint64 {
	o.t.Helper()
	var last uint64
	proctest.Eventually(o.t, "stream ORDERS", func() bool {
		stream, err := o.js.Stream(o.t.Context(), "ORDERS")
		if err == nil {
			last = stream.CachedInfo().State.LastSeq
		}
		return err == nil && last > 0
	})
	return last
}

// heedHalts does what the halts after a restore advise. If that is an empty state, it returns from where that counts.
func (o *operator) heedHalts() (stateFrom uint64) {
	o.t.Helper()
	for halts := 0; ; halts++ {
		wait := o.try("", "wait", "orders", "--timeout", patience.String())
		if wait.Wait() == 0 && halts > 0 {
			return stateFrom
		}
		advice := regexp.MustCompile("`millrace (create [^`]+)`").FindStringSubmatch(wait.Stderr())
		if o.t.Log(wait.Stderr()); advice == nil || halts == 2 {
			o.t.Fatalf("with -seed %d, want a halt with a way on", *seed)
		}
		args := strings.Fields(advice[1])
		p := o.try("", args...)
		if start := regexp.MustCompile(`give (--start \d+)`).FindStringSubmatch(p.Stderr()); start != nil {
			o.t.Log(p.Stderr())
			p = o.try("", append(args, strings.Fields(start[1])...)...)
		}
		said := p.Want(0).Stdout()
		if o.t.Log(said); strings.Contains(said, "begins empty") {
			if stateFrom = numberAfter(o.t, "begins empty, at sequence ", said); *seed%2 == 1 {
				o.t.Fatal("the backup of a paused pipeline must keep its state")
			}
		}
	}
}
