package wire_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

func TestRecentDeadLettersAreFoundBehindClaimsAndAcrossParts(t *testing.T) {
	p := controltest.New(t, spec.Spec{Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	var all []uint64
	// The large entry spans four messages, so some search starts inside it.
	for group, size := range []int{10, 10, 1_600_000, 10, 0, 0} {
		log := p.Dead().Log(p.Dead().Group(group))
		if _, err := log.Claim(t.Context(), "test"); err != nil {
			t.Fatal(err)
		}
		if size == 0 {
			continue
		}
		var entry []byte
		for range 2 {
			all = append(all, uint64(len(all)+1))
			entry, _ = wire.AppendDeadLetter(entry, deadletter.Letter{Seq: uint64(len(all)), Data: []byte(strings.Repeat("x", size))})
		}
		if err := log.Append(t.Context(), streams.Position{Seq: 2}, entry); err != nil {
			t.Fatal(err)
		}
	}
	check := func() {
		for _, n := range []int{1, 3, 100} {
			letters, err := wire.RecentDeadLetters(t.Context(), p, n)
			var got []uint64
			for _, letter := range letters {
				got = append(got, letter.Seq)
			}
			if want := all[max(len(all)-n, 0):]; err != nil || !slices.Equal(got, want) {
				t.Errorf("the last %d are %v, %v; want %v", n, got, err, want)
			}
		}
	}
	check()
	for group := range 10 {
		if _, err := p.Dead().Log(p.Dead().Group(10+group)).Claim(t.Context(), "test"); err != nil {
			t.Fatal(err)
		}
	}
	check()
}
