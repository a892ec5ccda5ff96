package engine_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/partition"
)

// guarded is group 3 of 128, with one key that belongs in it and one that belongs in group 4.
// Each test of it ends by checking the aligned key's exact state: one that looked only at the
// strays would pass if everything were dropped.
type guarded struct {
	*engine.Group
	t          *testing.T
	config     engine.Config
	own, stray string
}

func newGuarded(t *testing.T, mode guard.Mode) *guarded {
	c := config("count,sum(v)", 128)
	c.Guard.Mode = mode
	return &guarded{Group: restored(t, c, 3), t: t, config: c, own: keyIn(c.Scheme, 3, 0), stray: keyIn(c.Scheme, 4, 0)}
}

func (g *guarded) aligned(n int) {
	g.t.Helper()
	for range n {
		must(g.t, g.Apply(recordOf(`{"k":%q,"v":2}`, g.own), 3))
	}
}

// strays sends misaligned records until one halts, and returns how many did not.
func (g *guarded) strays(most int) int {
	g.t.Helper()
	for n := range most {
		err := g.Apply(recordOf(`{"k":%q,"v":1000}`, g.stray), 3)
		if _, halt := errors.AsType[*guard.Violation](err); halt {
			return n
		}
		must(g.t, err)
	}
	return most
}

func (g *guarded) check(aligned int) {
	g.t.Helper()
	equal(g.t, list(g.t, g.Group), []string{fmt.Sprintf(`{"key":%q,"state":{"count":%d,"sum(v)":%d}}`, g.own, aligned, 2*aligned)})
}

func TestFailHaltsAtTheRecord(t *testing.T) {
	g := newGuarded(t, guard.Fail)
	g.aligned(5)
	delta := g.Delta(nil)
	equal(t, g.strays(1), 0)
	equal(t, g.Dirty(), false)
	g.Group = restored(t, g.config, 3, delta)
	equal(t, g.strays(1), 0)
	equal(t, g.Counts(), engine.Counts{Records: 5, Applied: 5})
	g.check(5)
}

func TestDeadLetterModeKeepsEveryStray(t *testing.T) {
	g := newGuarded(t, guard.DeadLetter)
	g.aligned(2)
	equal(t, g.strays(500), 500)
	must(t, g.Apply(recordOf(`{"k":%q}`, g.own), guard.NoGroup))
	g.aligned(1)
	dead := outbox(t, g.Group).DeadLetters
	equal(t, len(dead), 501)
	equal(t, string(dead[0].Data), fmt.Sprintf(`{"k":%q,"v":1000}`, g.stray))
	contains(t, dead[0].Reason, "misaligned", g.stray, "group 4", "group 3")
	contains(t, dead[500].Reason, `"in.x", which names no key group`)
	equal(t, g.Counts(), engine.Counts{Records: 504, Applied: 3, Misaligned: 501, DeadLetters: 501})
	g.check(3)
}

func TestDropModeCannotLoseMostOfTheTraffic(t *testing.T) {
	for aligned, allowed := range map[int]int{1: 1, 99: 1, 100: 2, 1000: 11, 50_000: 100} {
		g := newGuarded(t, guard.Drop)
		g.aligned(aligned)
		equal(t, g.strays(1000), allowed)
		equal(t, g.Counts().Dropped, uint64(allowed))
		g.check(aligned)
	}
}

func TestDropModeBearsATrickleForEver(t *testing.T) {
	g := newGuarded(t, guard.Drop)
	for range 300 {
		g.aligned(100)
		equal(t, g.strays(1), 1)
	}
	g.check(30_000)
}

func TestARestartEarnsNoDropAllowance(t *testing.T) {
	g := newGuarded(t, guard.Drop)
	g.aligned(200)
	equal(t, g.strays(2), 2)
	g.Group = restored(t, g.config, 3, g.Delta(nil))
	equal(t, g.strays(9), 1)
	g.Group = restored(t, g.config, 3, g.Snapshot(nil))
	equal(t, g.strays(9), 0)
	g.check(200)
}

func TestARescaleMisalignsNoRecord(t *testing.T) {
	c := config("count", 16)
	c.Guard.Mode = guard.Drop
	logs, parallelisms := make([][][]byte, 16), []int{4, 5, 1, 16}
	var groups []*engine.Group
	for _, parallelism := range parallelisms {
		groups = nil
		for index := range parallelism {
			for n, last := partition.Range(index, parallelism, 16); n <= last; n++ {
				g := restored(t, c, n, logs[n]...)
				must(t, g.Apply(recordOf(`{"k":%q}`, keyIn(c.Scheme, n, 0)), n))
				logs[n], groups = append(logs[n], g.Delta(nil)), append(groups, g)
			}
		}
	}
	equal(t, len(groups), 16)
	for n, g := range groups {
		equal(t, g.Counts(), engine.Counts{Records: 4, Applied: 4})
		equal(t, list(t, g), []string{fmt.Sprintf(`{"key":%q,"state":{"count":4}}`, keyIn(c.Scheme, n, 0))})
	}
}

func TestGuardAndStateCannotDisagreeOnTheGroups(t *testing.T) {
	g := newGuarded(t, guard.Fail)
	g.aligned(1)
	snapshot := g.Snapshot(nil)
	for _, scheme := range []partition.Scheme{
		{Partitioner: partition.Flink, KeyType: partition.String, Groups: 64},
		{Partitioner: partition.Kafka, KeyType: partition.String, Groups: 128},
	} {
		other := g.config
		other.Scheme = scheme
		if err := restored(t, other, 3).Restore(snapshot); !errors.Is(err, engine.ErrDamaged) {
			t.Errorf("%v took state made under %v: %v", scheme, g.config.Scheme, err)
		}
	}
	g.Group = restored(t, g.config, 3, snapshot)
	g.check(1)
}

func TestHaltNamesTheRecordAndTheCause(t *testing.T) {
	c := config("count", 128)
	kafka := c.Scheme
	kafka.Partitioner = partition.Kafka
	e := newEngine(t, c)
	g, own, key := e.NewGroup(100), keyIn(c.Scheme, 100, 0), keyIn(kafka, 100, 0)
	must(t, g.Apply(recordOf(`{"k":%q}`, own), 100))
	v, ok := errors.AsType[*guard.Violation](g.Apply(recordOf(`{"k":%q}`, key), 100))
	if !ok {
		t.Fatal("no violation")
	}
	for group := range 5 {
		e.Observe(recordOf(`{"k":%q}`, keyIn(kafka, group, 0)), group)
	}
	belongs := c.Scheme.GroupOfBytes([]byte(key))
	contains(t, e.Explain(v, func(group int) string { return fmt.Sprint("worker ", partition.Owner(group, 4, 128)) }),
		key, "sequence 77", "group 100 (worker 3)", fmt.Sprintf("group %d (worker %d)", belongs, belongs/32),
		"these keys fit partitioner kafka with 128 groups (6 of 6)")
	equal(t, list(t, g), []string{fmt.Sprintf(`{"key":%q,"state":{"count":1}}`, own)})
}
