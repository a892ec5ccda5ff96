// Package publisher sends an application's events to a pipeline: packed, which is many times
// faster than a message each, and partitioned if the pipeline skips the shuffle.
//
//	p, err := publisher.New(ctx, js, "orders")
//	batch := p.NewBatch()
//	err = batch.Add(order)
//	err = batch.Send(ctx)
//
// The key and the partitioner come from the stored spec, so a publisher cannot disagree with the
// workers. Once Send returns nil the events are stored. After an error, calling Send again stores
// the rest. The server drops a repeated pack by its Nats-Msg-Id, which fails in one case: the ack
// is lost, the pipeline consumes and trims the pack, and the server restarts before the retry.
package publisher

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

var (
	// ErrClosed means that the pipeline has ended or has been deleted.
	ErrClosed = errors.New("the pipeline takes no more events")
	// ErrInDoubt means that a pack's ack never came, and that sending it again cannot settle
	// whether it was stored: the server may have forgotten its ID, or the pipeline is closed.
	ErrInDoubt = errors.New("some events may or may not be stored")
)

// A Publisher makes batches for one pipeline. It is safe for concurrent use, and holds nothing
// that needs closing.
type Publisher struct {
	js       jetstream.JetStream
	pipeline *control.Pipeline
	in       layout.Channel
	// safeFor is how long after its first try a pack can be sent again: half of the stream's
	// duplicate window, which leaves the other half for a try to be under way.
	safeFor time.Duration
}

// New reads the named pipeline's spec. The pipeline must have its own stream, and a key, if it has
// one, that is a field of the event.
func New(ctx context.Context, js jetstream.JetStream, pipeline string) (*Publisher, error) {
	p, err := open(ctx, js, pipeline)
	if err != nil {
		return nil, fmt.Errorf("publish to pipeline %s: %w", pipeline, err)
	}
	return p, nil
}

func open(ctx context.Context, js jetstream.JetStream, name string) (*Publisher, error) {
	registry, err := control.NewRegistry(js)
	if err != nil {
		return nil, err
	}
	defer registry.Close()
	p, err := registry.Get(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case p.State().Phase != control.Open:
		return nil, ErrClosed
	case !p.Spec.OwnsSource():
		return nil, errors.New("it has no stream of its own: publish to its source with any NATS client")
	case p.Spec.Payload != "":
		return nil, errors.New("it makes one record of each message (--payload raw): publish a message for each event with any NATS client")
	case strings.HasPrefix(p.Spec.Key, "subject:") || strings.HasPrefix(p.Spec.Key, "header:"):
		return nil, fmt.Errorf("its key is %s, which the events of a pack cannot each have: publish a message for each with any NATS client", p.Spec.Key)
	}
	info, err := p.In().Info(ctx)
	if err != nil {
		return nil, err
	}
	return &Publisher{js: js, pipeline: p, in: p.In(), safeFor: info.Config.Duplicates / 2}, nil
}

// A pack is one message of a batch.
type pack struct {
	id, subject string
	data        []byte
	events      int
	// inDoubtSince is when the first try began that may have stored the pack.
	inDoubtSince time.Time
}

// send stores a pack, outlasting a lost ack or a short outage.
func (p *Publisher) send(ctx context.Context, k *pack) error {
	return streams.Retry(ctx, "publishing on "+k.subject, func(ctx context.Context) error {
		start, inDoubt := time.Now(), !k.inDoubtSince.IsZero()
		if inDoubt && start.Sub(k.inDoubtSince) > p.safeFor {
			return fmt.Errorf("%w: no ack for %d events within %s", ErrInDoubt, k.events, p.safeFor)
		}
		if p.js.Conn().IsReconnecting() {
			// The client would hold the pack, and send it however late it reconnects.
			return nats.ErrConnectionReconnecting
		}
		m := &nats.Msg{Subject: k.subject, Header: nats.Header{"Content-Type": {record.ContentTypePack}}, Data: k.data}
		// The stream's name holds the pipeline's ID: a namesake may partition otherwise.
		_, err := p.js.PublishMsg(ctx, m, jetstream.WithMsgID(k.id), jetstream.WithExpectStream(p.in.Name()), jetstream.WithRetryAttempts(0))
		if err == nil {
			return nil
		}
		if !refused(err) {
			if !inDoubt {
				k.inDoubtSince = start
			}
			return err
		}
		if state, stateErr := p.pipeline.Refresh(ctx); stateErr != nil || state.Phase == control.Open && !state.Gone() {
			return err
		}
		if inDoubt {
			return fmt.Errorf("%w, and %w", ErrClosed, ErrInDoubt)
		}
		return ErrClosed
	})
}

// refused reports whether a failed try is known to have stored nothing.
func refused(err error) bool {
	_, answered := errors.AsType[*jetstream.APIError](err)
	return answered || errors.Is(err, jetstream.ErrNoStreamResponse)
}
