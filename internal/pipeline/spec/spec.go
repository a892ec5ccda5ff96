// Package spec describes a pipeline: its source, its stages and their settings.
//
// A setting has one name, which is its flag, its YAML field and its name in
// messages. A Spec that Normalize has accepted has every default filled in, so
// a stored spec means the same in every later build.
package spec

import (
	"fmt"
	"time"
)

// Spec is a pipeline's settings. Flags describes each.
type Spec struct {
	Name string `json:"name"`

	Stream    string   `json:"stream,omitempty"`
	Subjects  []string `json:"subjects,omitempty"`
	From      string   `json:"from,omitempty"`
	AllowGaps bool     `json:"allow-gaps,omitempty"`
	External  bool     `json:"external,omitempty"`

	To            string `json:"to,omitempty"`
	Destination   string `json:"destination,omitempty"`
	Prefix        string `json:"prefix,omitempty"`
	ShardTemplate string `json:"shard-template,omitempty"`
	Suffix        string `json:"suffix,omitempty"`
	Shards        int    `json:"shards,omitempty"`
	FileSize      Size   `json:"file-size,omitempty"`
	SkipIfEmpty   bool   `json:"skip-if-empty,omitempty"`
	Format        string `json:"format,omitempty"`
	Compression   string `json:"compression,omitempty"`
	Columns       string `json:"columns,omitempty"`
	KeepFormulas  bool   `json:"keep-formulas,omitempty"`

	Time       string        `json:"time,omitempty"`
	TimeFormat string        `json:"time-format,omitempty"`
	Timezone   string        `json:"timezone,omitempty"`
	Window     time.Duration `json:"window,omitempty"`
	Lateness   time.Duration `json:"lateness,omitempty"`

	// Batch is set by run without --follow: bundles are cut by size alone and
	// nothing is committed before the end, so timing cannot change the files.
	Batch bool `json:"batch,omitempty"`

	Key          string  `json:"key,omitempty"`
	KeyType      string  `json:"key-type,omitempty"`
	Aggregate    string  `json:"aggregate,omitempty"`
	Handler      string  `json:"handler,omitempty"`
	KeyGroups    int     `json:"key-groups,omitempty"`
	Partitioner  string  `json:"partitioner,omitempty"`
	SkipShuffle  bool    `json:"skip-shuffle,omitempty"`
	OnMisaligned string  `json:"on-misaligned,omitempty"`
	MaxDropped   float64 `json:"max-dropped,omitempty"` // percent

	BundleSize      Size          `json:"bundle-size,omitempty"`
	BundleInterval  time.Duration `json:"bundle-interval,omitempty"`
	CommitInterval  time.Duration `json:"commit-interval,omitempty"`
	OutputRetention time.Duration `json:"output-retention,omitempty"`
	Replicas        int           `json:"replicas,omitempty"`
}

// HasFiles reports whether the pipeline has a files stage.
func (s *Spec) HasFiles() bool { return s.To != "" }

// HasKeyed reports whether the pipeline has a keyed stage.
func (s *Spec) HasKeyed() bool { return s.Aggregate != "" || s.Handler != "" }

// Windowed reports whether the files stage commits window by window.
func (s *Spec) Windowed() bool { return s.Window > 0 }

// OwnsSource reports whether the pipeline has a source stream of its own.
func (s *Spec) OwnsSource() bool { return s.Stream == "" && s.From == "" && !s.External }

// Error is a mistake in a spec, which no retry will mend.
type Error struct{ Err error }

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an *Error.
func Errorf(format string, args ...any) error { return &Error{fmt.Errorf(format, args...)} }
