package control

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// ReplayHead is the end of a stage's log of settled dead letters. An entry counts once
// the state names it, so the state's compare-and-set is that log's fence, and orders
// each entry before or after an end or a change.
type ReplayHead struct {
	// Settled is the number of letters in the log. A stage's position in it is such a number.
	Settled uint64 `json:"settled"`
	// Seq is the last entry's sequence in the meta stream, or 0 if it has none.
	Seq uint64 `json:"seq,omitempty"`
}

// Replays has the head of each stage's log.
type Replays struct {
	Files ReplayHead `json:"files,omitzero"`
	Keyed ReplayHead `json:"keyed,omitzero"`
}

// Of returns a stage's head.
func (r *Replays) Of(stage Stage) *ReplayHead {
	if stage == Files {
		return &r.Files
	}
	return &r.Keyed
}

// Due returns how far the stages are to take their logs. An entry lies wholly on one side of
// a barrier, so that every worker reads it under the same revision.
func (s State) Due() Replays {
	if s.Barrier != nil {
		return s.Barrier.Replays
	}
	return s.Replays
}

// Pending is the number of a stage's dead letters that are neither replayed nor discarded.
func (s State) Pending(stage Stage, progress Progress) int64 {
	return max(progress.DeadLetters-int64(s.Replays.Of(stage).Settled), 0)
}

// TakesReplays returns an error that says what to do instead, unless the pipeline's
// stages will still read a replay.
func (s State) TakesReplays() error {
	switch name := s.Spec.Name; {
	case s.Spec.External:
		return spec.Errorf("pipeline %[1]s has external writers, so only they can write its records again; "+
			"`millrace dead-letters %[1]s --discard` settles the letters", name)
	case s.Phase != Open:
		return spec.Errorf("pipeline %[1]s has ended, and takes no replay; save the records with "+
			"`millrace dead-letters %[1]s --pending --raw > mended.jsonl`, mend them, and give that file to `millrace run` with a new --name and --to; "+
			"`millrace dead-letters %[1]s --discard` then settles the letters", name)
	}
	return nil
}

// Settle moves the head of a stage's log, or returns streams.ErrFenced if that is not at
// from. With replay, the new entry has records that the stage must still be able to take.
func (c *cell) Settle(ctx context.Context, stage Stage, from, to ReplayHead, replay bool) error {
	return c.change(ctx, func(s *State) error {
		head := s.Replays.Of(stage)
		switch {
		case *head == to:
			return nil
		case *head != from:
			return fmt.Errorf("settling dead letters: %w", streams.ErrFenced)
		case replay && s.TakesReplays() != nil:
			return s.TakesReplays()
		}
		*head = to
		s.Spec.Require(spec.Replay)
		return nil
	})
}

// trimReplays frees the records in a stage's log, if the stage has taken all of it. An entry
// that is being made has its records after the head, or will lose.
func (r *reports) trimReplays(ctx context.Context, stage Stage, settled uint64) error {
	replays, trimmed := r.state.State().Replays, &r.trimmedFiles
	if stage == Keyed {
		trimmed = &r.trimmedKeyed
	}
	head := replays.Of(stage)
	if settled < head.Settled || trimmed.Load() == head.Seq {
		return nil
	}
	err := r.layout.Meta().Purge(ctx, r.layout.ReplayRecords(string(stage)), head.Seq)
	if err == nil {
		trimmed.Store(head.Seq)
	}
	return err
}

// Replayed reports whether every stage has taken its log of replays up to these heads.
func (r *reports) Replayed(ctx context.Context, heads Replays) (bool, error) {
	for _, stage := range r.stages {
		if want := heads.Of(stage).Settled; want > 0 {
			if progress, err := r.Progress(ctx, stage); err != nil || progress.Settled < want {
				return false, err
			}
		}
	}
	return true, nil
}
