package finalizer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/objstore"
)

// keepDeadLetters gives a winner's dead-letter files their final names at once:
// in a bounded write the commit that lists them may be days away.
func (t *term) keepDeadLetters(ctx context.Context, files []commit.DeadLetters) error {
	for _, d := range files {
		found, err := t.describe(ctx, d.Name)
		switch {
		case errors.Is(err, objstore.ErrNotFound):
			err = t.store.Copy(ctx, []objstore.Copy{{To: d.Name, From: []objstore.Info{{Key: d.Temp, Size: d.Size}}}})
		case err == nil && found.SHA256 != d.SHA256:
			return control.Lostf("%s holds other dead letters than its bundle's winner announced: it is damaged, or NATS has lost writes", d.Name)
		}
		if err != nil {
			return haltIfFinal(control.TempLost, fmt.Errorf("keeping dead letters: %w", err))
		}
	}
	return nil
}

// reject dead-letters an invalid FileResult.
func (t *term) reject(ctx context.Context, m *streams.Message, reason error) error {
	if errors.Is(reason, commit.ErrRevised) {
		if err := t.p.Confirm(ctx); err != nil {
			return err
		}
	}
	// Another program's message is its own problem. One from a newer writer holds
	// records that no other attempt will bring.
	if _, newer := errors.AsType[*commit.FormatError](reason); newer && !t.config.External {
		return unreadable(control.WritesLost, fmt.Sprintf("%s, sequence %d", m.Subject, m.Seq), reason)
	}
	letter := deadletter.Letter{V: commit.Version, Stage: control.Finalizer, Reason: reason.Error(), Seq: m.Seq, Subject: m.Subject, Data: m.Data}
	key := commit.RejectedKey(m.Seq)
	// A replay may word the reason otherwise, so the first to be stored stands.
	entry, err := t.describe(ctx, key)
	if errors.Is(err, objstore.ErrNotFound) {
		zerolog.Ctx(ctx).Warn().Uint64("seq", m.Seq).Str("reason", letter.Reason).Msg("dead-lettering an invalid FileResult")
		entry, err = t.createDeadLetter(ctx, key, letter)
	}
	if err != nil {
		return fmt.Errorf("dead-lettering FileResult %d: %w", m.Seq, err)
	}
	entry.Records = 1
	t.gatherer.Reject(entry, "invalid FileResult")
	return nil
}

func (t *term) createDeadLetter(ctx context.Context, key string, letter deadletter.Letter) (commit.Entry, error) {
	if err := t.checkFence(ctx); err != nil {
		return commit.Entry{}, err
	}
	if err := t.checkOwner(ctx); err != nil {
		return commit.Entry{}, err
	}
	line, err := json.Marshal(letter)
	if err != nil {
		return commit.Entry{}, err
	}
	line = append(line, '\n')
	if err := t.store.Create(ctx, key, line); err != nil {
		return commit.Entry{}, err
	}
	t.metrics.rejected.WithLabelValues(t.p.Spec.Name).Inc()
	return commit.Entry{Name: key, Size: int64(len(line)), SHA256: commit.Checksum(line)}, nil
}
