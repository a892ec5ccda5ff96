package run

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// readsInPlace reports whether a new pipeline is to leave its large files where they are, since copying
// them through NATS would be most of its work. That loses nothing: only the same inputs can resume it.
// It must be settled before any service sees the pipeline. An earlier build that had begun to serve it
// would take the places for empty packs.
func (j *Job) readsInPlace() bool {
	return j.Alone && j.Spec.Batch && !j.Spec.SkipShuffle && j.Inputs != nil && j.Inputs.WorthReadingInPlace()
}

// lend gives the inputs to a pipeline that was made to read them in place.
func (j *Job) lend(p *control.Pipeline) {
	if s := p.State().Spec; j.Inputs != nil && s.Batch && s.Has(spec.InPlace) {
		p.Lend(j.Inputs)
		j.Inputs.ReadInPlace()
	}
}

// stranded reports whether a pipeline waits for records that are not at their places in the inputs,
// as when those have been compressed since.
func (j *Job) stranded(ctx context.Context, p *control.Pipeline) (bool, error) {
	if s := p.State().Spec; j.Inputs == nil || !s.Has(spec.InPlace) {
		return false, nil
	}
	err := p.Source.CheckSpans(ctx, j.Inputs)
	if _, mistake := errors.AsType[*spec.Error](err); mistake {
		return true, nil
	}
	return false, err
}
