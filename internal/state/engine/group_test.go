package engine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/partition"
)

func TestBadRecordsAreDeadLettersAndChangeNoState(t *testing.T) {
	c := config("count,sum(v)", 1)
	for data, reason := range map[string]string{
		`{"v":1}`:             "key field `k` is missing",
		`{"k":null,"v":1}`:    "key field `k` is null",
		`{"k":{},"v":1}`:      "key field `k` is an object",
		`{"k":"a","v":1`:      "invalid JSON",
		`{"k":"a","v":"ten"}`: "field `v`",
		`{"k":"b","v":true}`:  "not a number",
		`{"k":"a","v":1e999}`: "digits",
		`{"k":"` + strings.Repeat("x", keying.MaxKeySize+1) + `"}`: "over the limit",
	} {
		e := newEngine(t, c)
		g := e.NewGroup(0)
		must(t, g.Apply(recordOf(`{"k":"a","v":1}`), 0))
		must(t, g.Apply(recordOf("%s", data), 0))
		equal(t, list(t, g), []string{`{"key":"a","state":{"count":1,"sum(v)":1}}`})
		dead := outbox(t, g).DeadLetters
		equal(t, len(dead), 1)
		equal(t, string(dead[0].Data), data)
		contains(t, dead[0].Reason, reason)
		if out, _, err := e.Project([]byte("kept"), recordOf("%s", data), nil); err == nil || err.Error() != dead[0].Reason || string(out) != "kept" {
			t.Errorf("projecting gave %q, %v; applying gave %s", out, err, dead[0].Reason)
		}
	}
}

func TestKeysHaveOneSpellingAndSortByType(t *testing.T) {
	for keyType, c := range map[partition.KeyType]struct{ in, want string }{
		partition.String: {`42 "42" "\u00e9" "é" "" true 9`, `""x1 "42"x2 "9"x1 "true"x1 "é"x2`},
		partition.Int32:  {`10 "010" 10.0 9 -1 -20 2147483648 1.5 "x" true`, `-20x1 -1x1 9x1 10x3`},
		partition.Int64:  {`9007199254740993 9007199254740992 -0 0`, `0x2 9007199254740992x1 9007199254740993x1`},
	} {
		cfg := config("count", 1)
		cfg.Scheme.KeyType = keyType
		g := restored(t, cfg, 0)
		for key := range strings.FieldsSeq(c.in) {
			must(t, g.Apply(recordOf(`{"k":%s}`, key), 0))
		}
		short := strings.NewReplacer(`{"key":`, "", `,"state":{"count":`, "x", "}}", "")
		equal(t, short.Replace(strings.Join(list(t, g), " ")), c.want)
	}
}

func TestProjectionsGiveTheSameState(t *testing.T) {
	c := config("count,count(w),sum(v),min(v),avg(v),last(w),max(k)", 2)
	c.Scheme.KeyType = partition.Int64
	e := newEngine(t, c)
	direct, shuffled := []*engine.Group{e.NewGroup(0), e.NewGroup(1)}, []*engine.Group{e.NewGroup(0), e.NewGroup(1)}
	for i := range 100 {
		r := recordOf(`{"k":%d,"v":%de%d,"w":[%d]}`, i%7, i, i-50, i)
		projection, group, err := e.Project(nil, r, nil)
		must(t, err)
		must(t, direct[group].Apply(r, group))
		must(t, shuffled[group].ApplyProjected(projection))
		for _, err := range []error{shuffled[1-group].ApplyProjected(projection), shuffled[group].ApplyProjected(projection[:len(projection)-1])} {
			if !errors.Is(err, engine.ErrDamaged) {
				t.Fatalf("a misplaced or cut projection gave %v", err)
			}
		}
	}
	equal(t, len(list(t, direct...)), 7)
	equal(t, list(t, shuffled...), list(t, direct...))
	equal(t, shuffled[0].Counts(), direct[0].Counts())
}

// churn grows, shrinks and deletes its state, and sets and cancels timers, as each event says.
type churn struct{}

func (churn) Handle(c *keyed.Context, s *string, e event.Event) error {
	var op struct{ N int }
	if err := e.Decode(&op); err != nil {
		return err
	}
	c.Emit(c.Key() + *s)
	switch op.N % 5 {
	case 0:
		c.Delete()
	case 1:
		c.SetTimer(fmt.Sprint(op.N%2), c.Now().Add(time.Duration(op.N)*time.Second/10))
	case 2:
		c.CancelTimer("0")
	default:
		*s = strings.Repeat("x", op.N)
	}
	return nil
}

func (churn) HandleTimer(c *keyed.Context, s *string, name string) error {
	*s += name
	c.Emit(c.Key() + *s)
	return nil
}

func churnConfig() engine.Config {
	c := config("", 1)
	c.Handler = handler.Ref(keyed.Define("churn", churn{}, keyed.TTL(20*time.Second)))
	return c
}

func TestCommitsAndRestartsChangeNoResult(t *testing.T) {
	c := churnConfig()
	rapid.Check(t, func(t *rapid.T) {
		steady, shaken, now := restored(t, c, 0), restored(t, c, 0), time.Unix(0, 0)
		var log [][]byte
		send := func(t *rapid.T) {
			r := recordOf(`{"k":%d,"N":%d}`, rapid.IntRange(0, 12).Draw(t, "key"), rapid.IntRange(0, 200).Draw(t, "op"))
			now = now.Add(time.Second)
			r.Msg.Time = now
			must(t, steady.Apply(r, 0))
			must(t, shaken.Apply(r, 0))
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": send, "send more": send, "send still more": send,
			"idle": func(t *rapid.T) {
				now = now.Add(3 * time.Second)
				must(t, steady.Fire(now))
				must(t, shaken.Fire(now))
			},
			"commit":   func(*rapid.T) { log = append(log, shaken.Delta(nil)) },
			"snapshot": func(*rapid.T) { log = [][]byte{shaken.Snapshot(nil)} },
			"restart": func(t *rapid.T) {
				if shaken.Dirty() {
					log = append(log, shaken.Delta(nil))
				}
				shaken = restored(t, c, 0, log...)
			},
			"": func(t *rapid.T) {
				equal(t, list(t, shaken), list(t, steady))
				equal(t, outbox(t, shaken), outbox(t, steady))
				equal(t, shaken.Counts(), steady.Counts())
				equal(t, shaken.Size(), steady.Size())
			},
		})
	})
}

func TestARecordFiresOnlyTheTimersDueBeforeIt(t *testing.T) {
	g := restored(t, churnConfig(), 0)
	for _, step := range []struct{ second, op, fired int64 }{{0, 106, 0}, {5, 2, 0}, {15, 106, 0}, {26, 2, 1}} {
		r := recordOf(`{"k":"a","N":%d}`, step.op) // 106 sets a timer for 10.6 s later; 2 cancels it
		r.Msg.Time = time.Unix(step.second, 0)
		must(t, g.Apply(r, 0))
		equal(t, int64(g.Counts().Timers), step.fired)
	}
}

// ticker sets its timer again at once, for ever.
type ticker struct{}

func (t ticker) Handle(c *keyed.Context, n *int, _ event.Event) error {
	return t.HandleTimer(c, n, "tick")
}

func (ticker) HandleTimer(c *keyed.Context, n *int, name string) error {
	*n++
	c.SetTimer(name, time.Time{})
	return nil
}

func TestAFloodOfTimersAsksForCommits(t *testing.T) {
	c := config("", 1)
	c.Handler = handler.Ref(keyed.Define("ticker", ticker{}))
	g, end := restored(t, c, 0), time.UnixMilli(engine.TimersPerCommit+5)
	must(t, g.Apply(recordOf(`{"k":"a"}`), 0))
	if err := g.Fire(end); !errors.Is(err, engine.ErrFull) {
		t.Fatalf("got %v", err)
	}
	g.Delta(nil)
	must(t, g.Fire(end))
	equal(t, list(t, g), []string{fmt.Sprintf(`{"key":"a","state":%d}`, engine.TimersPerCommit+6)})
}

func TestAggregatingAllocatesNothing(t *testing.T) {
	for _, keyType := range []partition.KeyType{partition.String, partition.Int64} {
		c := config("count,sum(v),min(v),max(v),avg(v),last(v)", 1)
		c.Scheme.KeyType = keyType
		g, r := restored(t, c, 0), recordOf(`{"k":"123","v":-12.75}`)
		equal(t, testing.AllocsPerRun(1000, func() { _ = g.Apply(r, 0) }), 0)
		equal(t, g.Counts().Applied, 1001)
	}
}
