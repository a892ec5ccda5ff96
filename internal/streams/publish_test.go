package streams

import (
	"slices"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestManyMessagesLandWithOrWithoutBatches(t *testing.T) {
	t.Parallel()
	n := natstest.Start(t)
	for _, batches := range []bool{false, true} {
		f := newFixture(t, n)
		if batches {
			f.allowBatches()
		}
		var messages []Message
		var want []string
		for i := range maxBatch + 3 {
			want, messages = append(want, strconv.Itoa(i)), append(messages, Message{Subject: f.subject("x"), Data: []byte(strconv.Itoa(i))})
		}
		check(t, f.PublishAll(t.Context(), slices.Values(messages)))
		info, err := f.Info(t.Context())
		check(t, err)
		got, err := readAll(t, f.Read(t.Context(), Range{From: 1, To: info.State.LastSeq}))
		check(t, err)
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("with batches %t, %d messages have landed", batches, len(got))
		}
	}
}
