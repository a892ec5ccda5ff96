// Package control keeps what every process must agree on: each pipeline's spec
// and phase, its halt, and its stages' progress.
//
// A pipeline is one stored State, changed only by compare-and-set. Its random
// ID is in every stream name and internal subject, so nothing that is left of
// a deleted pipeline can touch its namesake. Create, end and delete record
// their intent first, so any process can finish an interrupted one.
package control

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/versioned"
)

const (
	// version is that of Progress, and of a State that requires nothing.
	version = 1
	// requiringVersion is that of a State whose spec lists what it requires.
	requiringVersion = 2
)

// Phase is where a pipeline is in its life.
type Phase string

// The phases, in order.
const (
	Creating Phase = "creating"
	Open     Phase = "open"
	Ending   Phase = "ending"
	Ended    Phase = "ended"
	Deleting Phase = "deleting"
	Deleted  Phase = "deleted"
)

// Stage names one of a pipeline's two stages.
type Stage string

// The stages.
const (
	Files Stage = "files"
	Keyed Stage = "keyed"
)

// ErrNotFound means that there is no such pipeline, or no longer.
var ErrNotFound = errors.New("no such pipeline")

// State is all that is stored about a pipeline.
type State struct {
	V        int           `json:"v"`
	ID       string        `json:"id"`
	Spec     spec.Spec     `json:"spec"`
	Revision int           `json:"revision"`
	Created  time.Time     `json:"created"`
	Phase    Phase         `json:"phase"`
	Source   source.Origin `json:"source"`

	// Last is the source's last sequence, once the pipeline has Ended.
	Last uint64 `json:"last,omitempty"`
	// Bundles is how many an external pipeline has, once it has Ended.
	Bundles int64 `json:"bundles,omitempty"`
	// Flush asks the writers to cut up to this sequence, however little that is.
	Flush uint64 `json:"flush,omitempty"`
	// Columns are the spec's or, if it has none, those that were inferred.
	Columns string   `json:"columns,omitempty"`
	Schemas *Schemas `json:"schemas,omitempty"`
	// Filled are the columns of the spec that have had a value.
	Filled []string `json:"filled,omitempty"`
	// Expired is the sequence up to which outputs may have been removed.
	Expired uint64 `json:"expired,omitempty"`
	// Replays is how many dead letters have been replayed or discarded, and where that is stored.
	Replays Replays `json:"replays,omitzero"`
	Outputs Outputs `json:"outputs,omitzero"`
	// Skips are the IDs of the calls that a worker is to make dead letters of, if it is stuck on one.
	Skips []uint64 `json:"skips,omitempty"`
	// Restored is the checksum of the export with which the pipeline was made.
	Restored string `json:"restored,omitempty"`
	// Since has, for each aggregate that was added later, the first sequence that it counts.
	Since map[string]uint64 `json:"since,omitempty"`
	// Inputs is the fingerprint of the files with which run made the pipeline.
	Inputs string `json:"inputs,omitempty"`
	Halt   *Halt  `json:"halt,omitempty"`
	// Expands says that compressed bodies are expanded, as they are not by the first release, which drops this field.
	Expands bool `json:"expands,omitempty"`
	// Grows says that the pipeline was made with no --bundle-size. A build that drops this field only cuts smaller bundles.
	Grows bool `json:"grows,omitempty"`
	// Named says that the pipeline's name was given, and is not a run's default.
	Named bool `json:"named,omitempty"`

	// Barriers counts those that have been raised, and Barrier is the one that stands.
	Barriers int      `json:"barriers,omitempty"`
	Barrier  *Barrier `json:"barrier,omitempty"`
	// Generation is that of the keyed state's logs, and Generations counts those that were begun.
	Generation  int `json:"generation,omitempty"`
	Generations int `json:"generations,omitempty"`
	// Mends rises after each commit of `millrace set`.
	Mends int `json:"mends,omitempty"`
	// Revisions are the latest that have come into force. History also has the first.
	Revisions []Revision `json:"revisions,omitempty"`

	// unreadable is why the stored state could not be decoded.
	unreadable error
}

// Ended reports whether the source is complete: Last and Bundles are final.
func (s State) Ended() bool { return s.Phase == Ended }

// BundlesGrow reports whether a bundle with many destinations may exceed the bundle size.
func (s State) BundlesGrow() bool { return s.Grows && s.Spec.BundleSize == spec.DefaultBundleSize }

// Gone reports whether the pipeline is deleted, or being deleted.
func (s State) Gone() bool { return s.Phase == Deleting || s.Phase == Deleted }

// decodeState reads a stored state. One that cannot be read is halted, under
// its name, so that it harms no other pipeline and is never written over.
func decodeState(name string, m *streams.Message) State {
	if m == nil {
		return State{Phase: Deleted}
	}
	if s, unmet := decodeUnmet(name, m.Data); unmet {
		return s
	}
	var s State
	if err := decode(m, &s, &s.V, requiringVersion); err != nil {
		halt := HaltOf(err)
		if halt.Time = m.Time; halt.Kind == WritesLost {
			halt.Kind = SpecDamaged
			err = fmt.Errorf("%w; restore stream %s from a backup", err, layout.Registry)
			halt.Reason = err.Error()
		}
		return State{Spec: spec.Spec{Name: name}, Phase: Open, Halt: halt, unreadable: err}
	}
	return s
}

func decode[T State | Progress](m *streams.Message, into *T, v *int, newest int) error {
	if err := versioned.Unmarshal(m.Data, into, v, newest); err != nil {
		return &streams.DamageError{Stream: layout.Registry, Subject: m.Subject, Seq: m.Seq, Detail: err.Error()}
	}
	return nil
}
