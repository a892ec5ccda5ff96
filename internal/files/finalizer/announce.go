package finalizer

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

// announce relays the manifests' events, each exactly once: the last message on
// the subject says where to go on, and the fence refuses a second relay's copy.
func (t *term) announce(ctx context.Context, manifests []*commit.Manifest) error {
	fence := t.p.Committed().Fence(t.p.Committed().Subject())
	err := streams.ErrFenced
	for errors.Is(err, streams.ErrFenced) {
		err = t.relay(ctx, fence, manifests)
	}
	if err != nil {
		return fmt.Errorf("announcing commit %d: %w", manifests[0].Commit, err)
	}
	return nil
}

func (t *term) relay(ctx context.Context, fence *streams.Fence, manifests []*commit.Manifest) error {
	number, begun, err := t.nextEvent(ctx, fence)
	if err != nil {
		return err
	}
	// A takeover's pipeline begins with a later commit than the first.
	if begins := t.silent && number == 0 && begun == nil; number < manifests[0].Commit && !begins {
		return control.Lostf("NATS has lost writes: the event of commit %d is gone from %s", number, t.p.Committed().Subject())
	}
	for _, m := range manifests {
		if m.Commit < number {
			continue
		}
		for _, e := range m.Events(t.p.Committed().MaxData(), begun) {
			_, err := fence.Append(ctx, streams.Message{Header: map[string][]string{"Content-Type": {"application/json"}}, Data: e.Encode()})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// nextEvent returns the first commit that the subject lacks events of, and the last that it has of that one.
func (t *term) nextEvent(ctx context.Context, fence *streams.Fence) (number int64, begun *commit.Event, err error) {
	m, err := fence.Sync(ctx)
	if err != nil || m == nil {
		return 0, nil, err
	}
	last, err := commit.DecodeEvent(m.Data)
	if versioned.IsNewer(err) {
		return 0, nil, control.Haltf(control.NewerBuild, "%s, sequence %d: %v", m.Subject, m.Seq, err)
	} else if err != nil {
		return 0, nil, control.Foreign(t.p.Committed().Name(), m)
	}
	if last.Part+1 < last.Parts {
		return last.Commit, &last, nil
	}
	return last.Commit + 1, nil, nil
}
