package dedupe

import (
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

// A Sample finds the duplicates among the few records of a preview. It stores nothing.
type Sample struct{ judge *judge }

// NewSample returns one for a normalized spec with --dedupe.
func NewSample(s *spec.Spec) (*Sample, error) {
	j, err := newJudge(s)
	return &Sample{j}, err
}

// Duplicate reports whether a shaped record has the value of an earlier one.
func (s *Sample) Duplicate(r *record.Record) bool {
	if r.Msg != nil && !r.Msg.Time.IsZero() {
		s.judge.advance(r.Msg.Time.UnixMicro())
	}
	d, ok := s.judge.digest(r)
	return ok && s.judge.see(d)
}
