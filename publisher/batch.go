package publisher

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

const (
	packSize = 256 << 10
	inFlight = 64 // packs, each of another key group
)

// A Batch holds events in memory until they are stored, and can then be used again. A key's events
// are stored in the order in which they were added. It is not safe for concurrent use.
type Batch struct {
	publisher *Publisher
	program   *program.Program // made at the first event, so that NewBatch need not fail
	lanes     map[int]*lane    // by key group, or one under -1

	encoded bytes.Buffer
}

// A lane is packs that must be stored in order.
type lane struct {
	packs []*pack
	open  bool // the last pack has never been sent, so it may still grow
}

// NewBatch returns an empty batch.
func (p *Publisher) NewBatch() *Batch { return &Batch{publisher: p, lanes: map[int]*lane{}} }

// Add takes an event: JSON in a []byte, or a value as encoding/json writes it. It refuses one that
// is not a JSON object, has no usable key, or does not fit a NATS message, and does not block.
func (b *Batch) Add(event any) error {
	line, group, err := b.prepare(event)
	if err != nil {
		return fmt.Errorf("add an event for pipeline %s: %w", b.publisher.pipeline.Spec.Name, err)
	}
	l, in := b.lanes[group], b.publisher.in
	if l == nil {
		l = &lane{}
		b.lanes[group] = l
	}
	if !l.open || len(l.packs[len(l.packs)-1].data)+len(line) >= min(packSize, in.MaxData()) {
		k := &pack{id: rand.Text(), subject: in.Subject()}
		if group >= 0 {
			k.subject = in.Group(group)
		}
		l.packs, l.open = append(l.packs, k), true
	}
	k := l.packs[len(l.packs)-1]
	k.data = append(append(k.data, line...), '\n')
	k.events++
	return nil
}

// prepare returns the event on one line, and its group, or -1 if the pipeline finds that itself.
func (b *Batch) prepare(event any) (line []byte, group int, err error) {
	s := &b.publisher.pipeline.Spec
	if b.program == nil {
		if b.program, err = s.KeyProgram(); err != nil {
			return nil, 0, err
		}
	}
	data, isJSON := event.([]byte)
	if !isJSON {
		b.encoded.Reset()
		encoder := json.NewEncoder(&b.encoded)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(event); err != nil {
			return nil, 0, err
		}
		data = b.encoded.Bytes()
	}
	group, split, err := b.program.Group(&record.Record{Msg: &record.Message{}, Data: bytes.TrimSpace(data)})
	switch {
	case err != nil:
		return nil, 0, err
	case !s.SkipShuffle:
		group = -1
	case split:
		return nil, 0, program.ErrSplit
	}
	line = b.program.Fields().JSON()
	if most := b.publisher.in.MaxData(); len(line) >= most {
		return nil, 0, fmt.Errorf("its %d bytes do not fit a message of %d: `millrace publish` takes larger records", len(line), most)
	}
	return line, group, nil
}

// Len returns the number of events that are not known to be stored.
func (b *Batch) Len() (events int) {
	for _, l := range b.lanes {
		for _, k := range l.packs {
			events += k.events
		}
	}
	return events
}

// Send blocks until the server has acknowledged every event, and leaves the batch empty. It tries
// for about half a minute, or until ctx ends. After an error the batch holds what is not known to
// be stored: call Send again, unless the error is [ErrClosed] or [ErrInDoubt].
func (b *Batch) Send(ctx context.Context) error {
	var sending errgroup.Group
	sending.SetLimit(inFlight)
	// After a failure no more lanes start, and those under way finish, so as to leave few in doubt.
	failed, fail := context.WithCancel(context.Background())
	defer fail()
	for _, l := range b.lanes {
		sending.Go(func() error {
			for len(l.packs) > 0 && failed.Err() == nil {
				l.open = false
				if err := b.publisher.send(ctx, l.packs[0]); err != nil {
					fail()
					return err
				}
				l.packs[0], l.packs = nil, l.packs[1:]
			}
			return nil
		})
	}
	return sending.Wait()
}
