package dedupe

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// Carry gives, piece by piece, the values that a pipeline has seen. Its judge must stand at a barrier.
func Carry(ctx context.Context, p *control.Pipeline, piece func([]byte) error) error {
	c := p.Dedupe()
	last, err := c.Last(ctx, p.Seen())
	if err != nil || last == nil {
		return err
	}
	entries := c.Assembler()
	for m, err := range c.Messages(ctx, streams.Range{To: last.Seq, Subjects: []string{p.Seen()}, Gaps: streams.IgnoreGaps}) {
		if err != nil {
			return err
		}
		e, complete, err := entries.Add(m)
		if complete {
			r := varint.NewReader(e.Data)
			if err = versioned.Check(int(r.Uint()), seenVersion); err == nil {
				_, _ = r.Uint(), r.Bytes() // what the entry follows, and its verdicts
				err = piece(r.Rest())
			}
		}
		if err != nil {
			return fmt.Errorf("reading the values of --dedupe: %w", err)
		}
	}
	return nil
}

// Seen gathers the pieces that Carry gave. The zero value has none.
type Seen struct {
	sightings []byte
	at        int64
}

// Add takes the next piece.
func (s *Seen) Add(piece []byte) error {
	r := varint.NewReader(piece)
	for at := int64(0); len(r.Rest()) > 0; s.at = at {
		at += r.Int()
		s.sightings = varint.AppendBytes(binary.AppendVarint(s.sightings, at-s.at), r.Bytes())
	}
	if r.Failed() {
		return errors.New("the values of --dedupe are cut short")
	}
	return nil
}

// Seed stores the values for a pipeline that is being made, in one entry from before its first
// sequence. Confirm is called between the claim and the write.
func (s *Seen) Seed(ctx context.Context, p *control.Pipeline, confirm func(context.Context) error) error {
	log := p.Dedupe().Log(p.Seen())
	if _, err := log.Claim(ctx, "restore"); err != nil {
		return err
	}
	if err := confirm(ctx); err != nil {
		return err
	}
	return log.Snapshot(ctx, streams.Position{}, append([]byte{seenVersion, 0, 0}, s.sightings...))
}
