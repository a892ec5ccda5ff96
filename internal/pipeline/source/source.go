// Package source reads the stream that feeds a pipeline, and closes and trims
// it if it is the pipeline's own.
//
// A stream that is not the pipeline's own is never changed. A message that is
// missing is an error or a recorded gap, never skipped in silence.
package source

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

// Origin is what a pipeline's state holds about its source.
type Origin struct {
	Stream  string    `json:"stream,omitempty"`
	Created time.Time `json:"created,omitzero"` // unless it is the pipeline's own
	First   uint64    `json:"first,omitempty"`  // the first sequence to read
	// Stop is the last sequence before --stop, once that is known.
	Stop *uint64 `json:"stop,omitempty"`
	// Held is the last sequence that another's stream had at create. If the start
	// Floats, those up to it may expire until a stage has made records durable.
	Held   uint64 `json:"held,omitempty"`
	Floats bool   `json:"floats,omitempty"`
	// Mark is that of its last message when Created was read.
	Mark record.Mark `json:"mark,omitzero"`
	// Empty says that it held no message then.
	Empty    bool     `json:"empty,omitempty"`
	Accepted Accepted `json:"accepted,omitzero"`
}

// Pipeline is what a source needs to know of the pipeline that reads it.
type Pipeline interface {
	// EndsAt returns the source's last sequence, once that is final.
	EndsAt() (last uint64, ended bool)
	// StopsAt returns the stored Origin.Stop.
	StopsAt() (last uint64, known bool)
	// Changed returns a channel that is closed when the stored state next changes.
	Changed() <-chan struct{}
	// Reached returns the sequence that every stage has passed, and whether all are done.
	Reached(context.Context) (through uint64, done bool, err error)
	// Upstream returns the output retention of the pipeline that this one reads, if
	// any, and the sequence up to which that has removed outputs.
	Upstream() (retention time.Duration, expired uint64)
	// InPlace returns the inputs that this process can read in place, or nil.
	InPlace() Files
	// Traces returns where each stage has been, and whether the pipeline itself was restored from a backup.
	Traces(context.Context) (traces []Trace, restored bool, err error)
}

// Source is one pipeline's source. It is safe for concurrent use.
type Source struct {
	Origin

	js         jetstream.JetStream
	stream     *streams.Stream
	spec       *spec.Spec
	layout     layout.Layout
	home       layout.Layout // of the pipeline whose own stream it is, if packed
	packed     bool          // it holds published files: it is this pipeline's own stream, or another's
	pipeline   Pipeline
	barrier    *uint64
	unjudged   bool // its readers do not wait for the verdicts of --dedupe
	identity   identity
	trimmed    atomic.Uint64
	manyInputs atomic.Bool // more than one has been published
}

// New returns the source of a pipeline. Without one, it can only be looked into.
func New(js jetstream.JetStream, origin Origin, s *spec.Spec, l layout.Layout, p Pipeline) *Source {
	home, packed := l.Home(origin.Stream)
	return &Source{Origin: origin, js: js, stream: streams.Bind(js, origin.Stream), spec: s, layout: l, home: home, packed: packed || s.OwnsSource(), pipeline: p}
}
