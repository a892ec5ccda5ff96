package finalizer

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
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
	number, part, err := nextEvent(ctx, fence)
	if err != nil {
		return err
	}
	if number < manifests[0].Commit {
		return control.Haltf("NATS has lost writes: the event of commit %d is gone from %s; %s", number, t.p.Committed().Subject(), lostRemedy)
	}
	for _, m := range manifests {
		if m.Commit < number {
			continue
		}
		events := m.Events()
		for _, e := range events[min(part, len(events)):] {
			_, err := fence.Append(ctx, streams.Message{Header: map[string][]string{"Content-Type": {"application/json"}}, Data: e.Encode()})
			if err != nil {
				return err
			}
		}
		part = 0
	}
	return nil
}

// nextEvent returns the commit and the part that the subject lacks first.
func nextEvent(ctx context.Context, fence *streams.Fence) (number int64, part int, err error) {
	m, err := fence.Sync(ctx)
	if err != nil || m == nil {
		return 0, 0, err
	}
	last, err := commit.DecodeEvent(m.Data)
	if err != nil {
		return 0, 0, unreadable(fmt.Sprintf("%s, sequence %d", m.Subject, m.Seq), err)
	}
	if last.Part+1 < last.Parts {
		return last.Commit, max(last.Part, 0) + 1, nil
	}
	return last.Commit + 1, 0, nil
}
