package wire_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

func TestLanesKeepTheOrderOfBatchesAndEndWithTheFirstError(t *testing.T) {
	s := spec.Spec{Name: "test", Keyed: spec.Keyed{Key: "k", Aggregate: "count"}}
	if err := s.Normalize(); err != nil {
		t.Fatal(err)
	}
	e, err := engine.NewReader(engine.ConfigOf(&s))
	if err != nil {
		t.Fatal(err)
	}
	const batches = 40
	records := func(seq uint64) int { return []int{20_000, 1, 3000}[seq%3] } // so that later ones are ready sooner
	var read uint64
	inputs := make(chan wire.Input)
	go func() {
		defer close(inputs)
		wire.FeedSource(t.Context(), e, func(context.Context) (streams.Batch, error) {
			if read++; read > batches {
				return streams.Batch{}, io.EOF
			}
			return streams.Batch{Through: read, Messages: []streams.Message{{Seq: read, Data: bytes.Repeat([]byte(`{"k":1}`+"\n"), records(read))}}}, nil
		}, inputs)
	}()
	var seq uint64
	for in := range inputs {
		if seq++; seq > batches && errors.Is(in.Err, io.EOF) {
			continue
		}
		if in.Through != seq {
			t.Fatalf("batch %d came as number %d, with error %v", in.Through, seq, in.Err)
		}
		if d := in.Digest(0); records(seq) > 1 && (d == nil || d.Records != int64(records(seq))) {
			t.Fatalf("batch %d lacks a digest of its %d records", seq, records(seq))
		}
	}
	if seq != batches+1 || read != seq {
		t.Errorf("%d inputs of %d reads, want %d", seq, read, batches+1)
	}
}
