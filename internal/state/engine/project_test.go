package engine_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
)

func TestADigestGivesTheCommitThatItsRecordsWould(t *testing.T) {
	c := config("count,sum(v),last(v)", 2)
	c.EventTime.PerGroup, c.Guard.Mode, c.Shaping.Explode, c.Shaping.Where = true, guard.DeadLetter, "v", `v != 3`
	keys := []string{keyIn(c.Scheme, 0, 0), keyIn(c.Scheme, 0, 1), keyIn(c.Scheme, 0, 2), keyIn(c.Scheme, 1, 0)}
	taken := 0
	rapid.Check(t, func(t *rapid.T) {
		e := newEngine(t, c)
		messages := make([]record.Message, rapid.IntRange(1, 8).Draw(t, "messages"))
		for i := range messages {
			var pack record.Pack
			for range rapid.IntRange(0, 3).Draw(t, "records") {
				v := rapid.SampledFrom([]string{"[1]", "[2,3,4.5]", "[]", `[1,"x"]`}).Draw(t, "values")
				pack.Add(fmt.Appendf(nil, `{"k":%q,"v":%s}`, rapid.SampledFrom(keys).Draw(t, "key"), v), 0)
			}
			messages[i] = record.Message{Header: pack.Header(), Data: pack.Bytes()}
		}
		plain, fast := e.NewGroup(0), e.NewGroup(0)
		for i, d := range e.DigestAll(len(messages), func(i int) *record.Message { return &messages[i] }) {
			takes := fast.Takes(&d, 0)
			if takes {
				must(t, fast.ApplyDigest(&d))
				taken++
			}
			for r := range e.Records(&messages[i]) {
				if must(t, plain.Apply(r, 0)); !takes {
					must(t, fast.Apply(r, 0))
				}
			}
		}
		equal(t, len(outbox(t, fast).DeadLetters), len(outbox(t, plain).DeadLetters))
		equal(t, fast.Delta(nil), plain.Delta(nil))
	})
	if taken == 0 {
		t.Error("no digest was taken")
	}
}
