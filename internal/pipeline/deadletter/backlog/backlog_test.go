package backlog_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/deadletter/backlog"
	"github.com/millrace/millrace/internal/pipeline/deadletter/replay"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

// A rig is a keyed pipeline with no services, whose letters the test makes.
type rig struct {
	*testing.T
	p *control.Pipeline
}

func newRig(t *testing.T) rig {
	t.Parallel()
	return rig{t, controltest.New(t, spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})}
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// commit stores letters as one entry of a group's log, as a new owner would.
func (r rig) commit(letters ...deadletter.Letter) streams.Position {
	log := r.p.Dead().Log(r.p.Dead().Group(0))
	at, err := log.Claim(r.Context(), "test")
	r.must(err)
	var entry []byte
	for _, l := range letters {
		entry, err = wire.AppendDeadLetter(entry, l)
		r.must(err)
	}
	r.must(log.Append(r.Context(), streams.Position{Seq: at.Seq + uint64(len(letters))}, entry))
	return log.Position()
}

func letter(seq uint64, reason, data string) deadletter.Letter {
	return deadletter.Letter{Stage: deadletter.Keyed, Seq: seq, Reason: reason, Data: []byte(data)}
}

func (r rig) open(f deadletter.Filter) *backlog.Backlog {
	b, err := backlog.Open(r.Context(), r.p, nil, f)
	r.must(err)
	return b
}

func (r rig) list() (ids, reasons []string) {
	for l, err := range r.open(deadletter.Filter{}).Letters(r.Context()) {
		r.must(err)
		ids, reasons = append(ids, l.ID), append(reasons, l.Reason)
	}
	return ids, reasons
}

// given reads the log as the stage does.
func (r rig) given() (records []string) {
	reader, head := replay.NewReader(r.p, control.Keyed), r.p.State().Replays.Keyed
	program, err := r.p.Spec.KeyProgram()
	r.must(err)
	for at := uint64(0); at < head.Settled; {
		e, err := reader.Next(r.Context(), at, head)
		r.must(err)
		letters, err := reader.Replays(r.Context(), e)
		r.must(err)
		for _, l := range letters {
			for record := range l.Records(program.Records) {
				records = append(records, string(record.Data))
			}
		}
		at = e.Head.Settled
	}
	return records
}

func TestARecordWithSeveralLettersIsGivenOnce(t *testing.T) {
	r := newRig(t)
	r.commit(letter(1, "a", "one"), letter(1, "b", "one"), letter(2, "a", "two"), letter(2, "c", "two"))
	for _, c := range []struct {
		reason   string
		replayed int64
	}{{"b", 1}, {"", 3}, {"", 0}} {
		if got, err := r.open(deadletter.Filter{Reason: c.reason}).Replay(t.Context()); err != nil || got.Replayed != c.replayed {
			t.Errorf("%q: got %+v, %v", c.reason, got, err)
		}
	}
	if got := r.given(); !slices.Equal(got, []string{"one", "two"}) {
		t.Errorf("the stage gets %q", got)
	}
}

func TestLettersLargerThanAMessageAreReplayedAndFreed(t *testing.T) {
	r := newRig(t)
	large := strings.Repeat("x", 5<<19)
	r.commit(letter(1, "kept", "a"))
	r.commit(letter(2, "junk", large))
	r.commit(letter(3, "junk", "b"), letter(4, "kept", "c"))
	at := r.commit(letter(5, "junk", "d"))
	ids, _ := r.list()
	_, err := r.open(deadletter.Filter{IDs: ids[1:3]}).Replay(t.Context())
	r.must(err)

	got, err := r.open(deadletter.Filter{Reason: "junk"}).Discard(t.Context())
	if _, reasons := r.list(); err != nil || got.Discarded != 1 || got.Freed != 2 || !slices.Equal(reasons, []string{"kept", "junk", "kept"}) {
		t.Errorf("got %+v, %v, and %q are left", got, err, reasons)
	}
	if given := r.given(); !slices.Equal(given, []string{large, "b"}) {
		t.Errorf("the stage gets %.20q", given)
	}
	if info, err := r.p.Dead().Info(t.Context()); err != nil || info.State.Bytes > 1<<14 {
		t.Errorf("the stream is %+v, %v", info, err)
	}
	if next := r.commit(letter(6, "new", "e")); next.Seq != at.Seq+1 {
		t.Errorf("the log went from %v to %v", at, next)
	}
	if got, err := r.open(deadletter.Filter{IDs: ids[4:]}).Replay(t.Context()); err != nil || got.Replayed != 0 {
		t.Errorf("the ID of a freed letter gave %+v, %v", got, err)
	}
}

func TestMendedLinesAsPeopleSaveThem(t *testing.T) {
	r := newRig(t)
	r.commit(letter(1, "a", "one"), letter(2, "a", "two"))
	ids, _ := r.list()
	text := fmt.Sprintf("\r\n{\r\n  \"id\": %q,\r\n  \"data\": {\r\n    \"k\": \"é\"\r\n  }\r\n}\r\njunk\r\n{\"id\":%[2]q,\"data\":\"1\"}\r\n{\"id\":%[2]q}", ids[1], ids[0])
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	r.must(err)
	var refused []int
	got, err := r.open(deadletter.Filter{}).Mend(t.Context(), bytes.NewReader(wide), func(line int, _ error) { refused = append(refused, line) })
	if err != nil || got.Replayed != 2 || got.Already != 1 || !slices.Equal(refused, []int{8}) {
		t.Errorf("got %+v, %v; refused lines %v", got, err, refused)
	}
	if given := r.given(); !slices.Equal(given, []string{"1", `{"k":"é"}`}) {
		t.Errorf("the stage gets %q", given)
	}
}

func TestMoreMendedLinesThanAreHeldComeInAnyOrder(t *testing.T) {
	r := newRig(t)
	r.commit(letter(1, "a", "1"), letter(2, "a", "2"), letter(3, "a", "3"), letter(4, "a", "4"))
	ids, _ := r.list()
	var lines []byte
	for _, id := range []string{ids[3], "unknown", ids[2], ids[0], ids[3], ids[1]} {
		lines = fmt.Appendf(lines, "{\"id\":%q,\"data\":%[1]q}\n", id)
	}
	got, err := r.open(deadletter.Filter{}).Holding(2).Mend(t.Context(), bytes.NewReader(lines), func(int, error) {})
	if err != nil || got.Replayed != 4 || got.Already != 1 || got.Refused != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
	if given := r.given(); !slices.Equal(slices.Sorted(slices.Values(given)), slices.Sorted(slices.Values(ids))) {
		t.Errorf("the stage gets %q", given)
	}
}
