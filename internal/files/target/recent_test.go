package target_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
)

func TestRecentDeadLettersAreTheLastOfAll(t *testing.T) {
	store, err := target.Open(t.TempDir(), target.Config{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	var all []uint64
	for i, file := range []struct{ letters, size int }{{2, 10}, {500, 100}, {3, 40_000}, {1, 10}} {
		var data []byte
		for range file.letters {
			all = append(all, uint64(len(all)+1))
			line, _ := json.Marshal(deadletter.Letter{Seq: uint64(len(all)), Data: []byte(strings.Repeat("x", file.size))})
			data = append(append(data, line...), '\n')
		}
		if err := store.Create(t.Context(), fmt.Sprintf("%sbundle-%d.dead", commit.DeadLetterDir, i), data); err != nil {
			t.Fatal(err)
		}
	}
	for _, n := range []int{1, 3, 8, 1000} {
		letters, err := target.RecentDeadLetters(t.Context(), store, n)
		var got []uint64
		for _, letter := range letters {
			got = append(got, letter.Seq)
		}
		if want := all[max(len(all)-n, 0):]; err != nil || !slices.Equal(got, want) {
			t.Errorf("the last %d are %v, %v; want %v", n, got, err, want)
		}
	}
}
