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

// Spec is a pipeline's settings, by stage. Its JSON is flat. A setting is one
// field, and all else about it is in that field's tags:
//
//	json      its name
//	help      its line in --help
//	value     the word of help that stands for its value
//	change    tunable or revisable; without it, the setting is fixed
//	needs     settings without any of which it is refused (default: its stage's)
//	list      comma: values are joined by commas; repeat: the flag is repeated
//	requires  what a build must have once it is set (default: its name; - for nothing)
//
// A field is a string, bool, int, time.Duration, float64 (a percentage) or
// []string, or has a type whose pointer is a pflag.Value. Its zero value must mean
// what a build without the setting does.
type Spec struct {
	Name string `json:"name" help:"the pipeline's name: letters, digits, - and _"`

	Source
	Shaping
	Files `needs:"to"`
	Deduplication
	Lake `needs:"to"`
	EventTime
	Keyed       `needs:"aggregate,handler"`
	KeyedOutput `needs:"aggregate,handler"`
	Storage

	// Batch is set by run without --follow: bundles are cut by size alone and
	// nothing is committed before the end, so timing cannot change the files.
	Batch bool `json:"batch,omitempty"`
	// Requires lists, in order, what a build must have to serve the pipeline.
	Requires []Requirement `json:"requires,omitempty"`

	// SizedByDefault says that Normalize has filled in the bundle size. It is not stored.
	SizedByDefault bool `json:"-"`

	adoption adoption
}

// Source is where the records come from.
type Source struct {
	Stream    string   `json:"stream,omitempty" help:"read this existing stream, and never change it (default: a stream of the pipeline's own)"`
	Subjects  []string `json:"subjects,omitempty" needs:"stream" list:"comma" help:"read only these subjects of --stream"`
	From      string   `json:"from,omitempty" value:"pipeline" help:"read the outputs of this pipeline"`
	Start     string   `json:"start,omitempty" needs:"stream,from" value:"place" help:"the place where reading begins: all, new, a sequence or an RFC 3339 time (default all)"`
	Stop      string   `json:"stop,omitempty" needs:"stream,from" value:"place" help:"the place where the pipeline ends by itself: after this sequence, or before this RFC 3339 time"`
	AllowGaps bool     `json:"allow-gaps,omitempty" change:"tunable" help:"go on when the source has deleted messages that were not yet read"`
	External  bool     `json:"external,omitempty" needs:"to" help:"no source: other programs write the temp objects and publish the FileResults"`
}

// Files is the files stage.
type Files struct {
	To                  string        `json:"to,omitempty" value:"URL" help:"write files to this directory or s3://bucket/prefix URL"`
	Write               string        `json:"write,omitempty" help:"what the files hold: source, or the keyed stage's outputs (default source)"`
	Destination         string        `json:"destination,omitempty" change:"revisable" value:"template" help:"folder template, such as 'country={geo.country}/dt=%Y-%m-%d' (default: the root)"`
	DestinationTimezone string        `json:"destination-timezone,omitempty" change:"revisable" needs:"destination" value:"zone" help:"zone of the time directives of --destination, such as Europe/Paris (default UTC)"`
	Prefix              string        `json:"prefix,omitempty" change:"revisable" help:"start of each file's name (default part)"`
	ShardTemplate       string        `json:"shard-template,omitempty" change:"revisable" help:"middle of each file's name (default -SSSSS-of-NNNNN, after -W-P if windowed)"`
	Suffix              string        `json:"suffix,omitempty" change:"revisable" help:"end of each file's name (default: by format and compression)"`
	Shards              int           `json:"shards,omitempty" change:"revisable" help:"exactly this many files in each destination (default: as many as were written)"`
	FileSize            Size          `json:"file-size,omitempty" change:"tunable" help:"merge small files up to about this size (default: off)"`
	SkipIfEmpty         bool          `json:"skip-if-empty,omitempty" change:"revisable" help:"an empty write makes no data file"`
	Format              string        `json:"format,omitempty" change:"revisable" help:"jsonl, text, csv or parquet (default jsonl)"`
	Compression         string        `json:"compression,omitempty" change:"revisable" help:"none, gzip, zstd or, for parquet, snappy (default: snappy for parquet, else none)"`
	Columns             string        `json:"columns,omitempty" change:"revisable" list:"comma" help:"columns of csv or parquet, as name:type,... (default: inferred from the first records)"`
	Nested              bool          `json:"nested,omitempty" change:"revisable" help:"infer struct, list and map columns for objects and arrays, in place of json"`
	InferTypes          bool          `json:"infer-types,omitempty" change:"revisable" help:"infer numbers, booleans, dates and times from strings, such as the cells of a CSV input"`
	Evolve              bool          `json:"evolve,omitempty" change:"revisable" help:"give each new top-level field a column, from the bundle that first holds it"`
	KeepFormulas        bool          `json:"keep-formulas,omitempty" change:"revisable" help:"do not guard CSV cells that a spreadsheet would run as formulas"`
	BundleSize          Size          `json:"bundle-size,omitempty" change:"tunable" help:"source bytes in a bundle (default 32MiB, and up to 256MiB where records go to many destinations)"`
	MaxFiles            int           `json:"max-files,omitempty" change:"tunable" help:"most temp objects that a bundle may need before the pipeline halts (default 500000)"`
	BundleInterval      time.Duration `json:"bundle-interval,omitempty" change:"tunable" needs:"window" help:"longest wait before a windowed bundle is cut (default: a quarter of the window, at most 10s)"`
}

// EventTime is how a record's time is read, and the windows of files.
type EventTime struct {
	Time       string        `json:"time,omitempty" change:"revisable" value:"field" help:"field that holds the event time (default: the message's timestamp)"`
	TimeFormat string        `json:"time-format,omitempty" change:"revisable" needs:"time" help:"how --time is written, such as '%d/%m/%Y %H:%M' (default: detected)"`
	Timezone   string        `json:"timezone,omitempty" change:"revisable" help:"zone of times that name none, such as Europe/Paris (default UTC)"`
	Window     time.Duration `json:"window,omitempty" change:"revisable" needs:"to" help:"commit files in tumbling windows of this length (default: once, at the end)"`
	Lateness   time.Duration `json:"lateness,omitempty" change:"revisable" needs:"window,aggregate-window,session-gap,handler" help:"how long a window or an event-time timer waits for late records"`
}

// Keyed is the keyed stage.
type Keyed struct {
	Key            string        `json:"key,omitempty" value:"field" help:"field that holds the key"`
	KeyType        string        `json:"key-type,omitempty" help:"string, int32 or int64 (default string)"`
	Aggregate      string        `json:"aggregate,omitempty" change:"revisable" list:"comma" help:"what to keep for each key: count, count(distinct f), sum(f), min(f), max(f), avg(f), first(f), last(f), p95(f), each perhaps with as NAME"`
	Handler        string        `json:"handler,omitempty" help:"the Go handler that keeps each key's state"`
	KeyGroups      int           `json:"key-groups,omitempty" change:"revisable" help:"number of key groups, and so the most workers (default 128)"`
	Partitioner    string        `json:"partitioner,omitempty" help:"flink, nats or kafka (default flink)"`
	SkipShuffle    bool          `json:"skip-shuffle,omitempty" help:"the source is partitioned already: each subject's last token is the key group"`
	OnMisaligned   string        `json:"on-misaligned,omitempty" change:"tunable" help:"fail, drop or dead-letter (default fail)"`
	MaxDropped     float64       `json:"max-dropped,omitempty" change:"tunable" help:"share of a group's aligned records that drop mode may drop (default 1%)"`
	CommitInterval time.Duration `json:"commit-interval,omitempty" change:"tunable" help:"least time between commits of a key group (default 50ms)"`
	HandlerTimeout time.Duration `json:"handler-timeout,omitempty" change:"tunable" needs:"handler" help:"a call of the handler that takes longer has failed (default 30s)"`
	MaxAttempts    int           `json:"max-attempts,omitempty" change:"tunable" needs:"handler" help:"make a dead letter of an event on which the handler has failed this often (default: never)"`
}

// Storage is what the pipeline keeps in NATS.
type Storage struct {
	OutputRetention time.Duration `json:"output-retention,omitempty" change:"tunable" help:"how long outputs and committed events are kept (default 7d)"`
	Replicas        int           `json:"replicas,omitempty" help:"copies of each stream in a NATS cluster (default 1)"`
}

// HasFiles reports whether the pipeline has a files stage.
func (s *Spec) HasFiles() bool { return s.To != "" }

// HasKeyed reports whether the pipeline has a keyed stage.
func (s *Spec) HasKeyed() bool { return s.Aggregate != "" || s.Handler != "" }

// HasState reports whether the pipeline remembers something of its records that is in no target.
func (s *Spec) HasState() bool { return s.HasKeyed() || s.Dedupe != "" }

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
