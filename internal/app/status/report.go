// Package status answers "is it keeping up, and if not, why".
//
// It reads only what control stores, and writes nothing. A pipeline that cannot
// be read is reported as such and hides no other. A Report holds users' text as
// it came: whoever shows it makes it harmless. Its JSON only ever gains fields.
package status

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

// Health is the verdict on a pipeline or a stage.
type Health string

// The verdicts, from best to worst.
const (
	Done      Health = "done"
	KeepingUp Health = "keeping-up"
	Paused    Health = "paused"
	Behind    Health = "behind"    // it works, but messages wait too long
	Rejecting Health = "rejecting" // it works, but every record is a dead letter or dropped
	Blocked   Health = "blocked"   // it needs a process, or retries an error
	Unknown   Health = "unknown"   // it cannot be read
	Halted    Health = "halted"
)

// verdicts are in the order in which they need attention.
var verdicts = []Health{Halted, Unknown, Blocked, Rejecting, Behind, Paused, KeepingUp, Done}

func worstFirst(a, b Health) int { return slices.Index(verdicts, a) - slices.Index(verdicts, b) }

// Report is one reading of the pipelines and the live services.
type Report struct {
	Time      time.Time  `json:"time"`
	Summary   []Tally    `json:"summary"`   // the worst first
	Pipelines []Pipeline `json:"pipelines"` // by name
	Processes []Process  `json:"processes"`
}

// Tally counts the pipelines that have one verdict.
type Tally struct {
	Health Health `json:"health"`
	Count  int    `json:"count"`
}

// WorstFirst returns the pipelines in the order in which they need attention.
func (r *Report) WorstFirst() []Pipeline {
	return slices.SortedStableFunc(slices.Values(r.Pipelines), func(a, b Pipeline) int { return worstFirst(a.Health, b.Health) })
}

func (r *Report) summarize() {
	r.Summary = []Tally{}
	for _, p := range r.WorstFirst() {
		if len(r.Summary) == 0 || r.Summary[len(r.Summary)-1].Health != p.Health {
			r.Summary = append(r.Summary, Tally{Health: p.Health})
		}
		r.Summary[len(r.Summary)-1].Count++
	}
}

// Process is a live service.
type Process struct {
	ID        string    `json:"id"`
	Version   string    `json:"version"`
	Started   time.Time `json:"started"`
	Roles     []string  `json:"roles"`
	Pipelines []string  `json:"pipelines,omitempty"` // none means all
	Handlers  []string  `json:"handlers,omitempty"`
	// Supports lists the requirements that its build meets.
	Supports []spec.Requirement `json:"supports,omitempty"`
}

// Pipeline is the status of one pipeline.
type Pipeline struct {
	Name     string        `json:"name"`
	ID       string        `json:"id"`
	Revision int           `json:"revision"`
	Created  time.Time     `json:"created,omitzero"`
	Phase    control.Phase `json:"phase"`
	Health   Health        `json:"health"`
	Source   string        `json:"source"`
	// Last is the source's last sequence.
	Last uint64 `json:"last"`
	// Stop is the sequence at which it will end by itself, once that is known.
	Stop   *uint64 `json:"stop,omitempty"`
	Stages []Stage `json:"stages"`
	// Requires lists what a build must have to serve it.
	Requires []spec.Requirement `json:"requires,omitempty"`
	// Revisions are the latest specs, each with the sequence from which it holds.
	Revisions []control.Revision `json:"revisions,omitempty"`
	Barrier   *Barrier           `json:"barrier,omitempty"`
	Halt      *Halt              `json:"halt,omitempty"`
	// Error is why some of the pipeline could not be read.
	Error string `json:"error,omitempty"`
}

// Halt is why a pipeline has stopped, and how to go on.
type Halt struct {
	Kind   string    `json:"kind,omitempty"`
	Reason string    `json:"reason"`
	Remedy string    `json:"remedy"`
	Role   string    `json:"role,omitempty"`
	Time   time.Time `json:"time"`
}

// Stage is the status of one stage. Counts are totals since the pipeline was created.
type Stage struct {
	Name     control.Stage `json:"name"`
	Health   Health        `json:"health"`
	Leader   string        `json:"leader,omitempty"`
	Reported time.Time     `json:"reported,omitzero"`
	Through  uint64        `json:"through"`
	// Lag counts the source's messages from the oldest that waits. A pack is one.
	Lag        uint64  `json:"lag"`
	LagSeconds float64 `json:"lag_seconds"`
	Rate       float64 `json:"rate"` // records a second

	Records int64 `json:"records"`
	record.Tally
	DeadLetters int64 `json:"dead_letters"`
	// Pending are the dead letters that are neither replayed nor discarded, and
	// Settling those that are, but that the stage has yet to take.
	Pending  int64     `json:"pending"`
	Settling uint64    `json:"settling,omitempty"`
	Causes   []Cause   `json:"causes"` // the most frequent first
	Waiting  string    `json:"waiting,omitempty"`
	Problems []Problem `json:"problems"`

	Reading

	Files *Files `json:"files,omitempty"`
	Keyed *Keyed `json:"keyed,omitempty"`
}

// Cause counts like dead letters.
type Cause struct {
	Cause string `json:"cause"`
	Count int64  `json:"count"`
}

// Problem is something that holds a stage up.
type Problem struct {
	Kind   ProblemKind `json:"kind"`
	Text   string      `json:"text"`
	Remedy string      `json:"remedy,omitempty"`
	Since  time.Time   `json:"since,omitzero"`
}

// ProblemKind tells programs one sort of Problem from another.
type ProblemKind string

// The kinds that make a stage Blocked.
const (
	NoProcess ProblemKind = "no-process"
	NoHandler ProblemKind = "no-handler"
	Outage    ProblemKind = "outage"
	Retrying  ProblemKind = "retrying"
	Unowned   ProblemKind = "unowned"
	HungStore ProblemKind = "hung-store"
	OldBuild  ProblemKind = "old-build"
)

// The kinds of a stage that works.
const (
	SlowStore   ProblemKind = "slow-store"
	AllRejected ProblemKind = "all-rejected"
	Lagging     ProblemKind = "lagging"
)

// Files is what only the files stage has.
type Files struct {
	To            string    `json:"to"`
	WindowSeconds float64   `json:"window_seconds,omitempty"`
	Bundles       int64     `json:"bundles"`
	Commits       int64     `json:"commits"`
	Files         int64     `json:"files"`
	Bytes         int64     `json:"bytes"`
	Watermark     time.Time `json:"watermark,omitzero"`
	// Unfilled are the columns of --columns that are null in every row so far.
	Unfilled []string `json:"unfilled,omitempty"`
	// StoreWait is the greatest share of a service's last seconds that went in waiting for the store. Below a half it is 0.
	StoreWait float64 `json:"store_wait,omitempty"`
	// Table is there once the target, if it is a table, has a snapshot.
	Table *control.TableProgress `json:"table,omitempty"`
	// Upkeep is why compaction, expiry or the removal of old data fails, while it does.
	Upkeep string `json:"upkeep,omitempty"`
}

// Keyed is what only the keyed stage has.
type Keyed struct {
	Key       string `json:"key"`
	Aggregate string `json:"aggregate,omitempty"`
	Handler   string `json:"handler,omitempty"`
	// CountedFrom has the first source sequence of each aggregate that was added later.
	CountedFrom map[string]uint64 `json:"counted_from,omitempty"`
	KeyGroups   int               `json:"key_groups"`
	Keys        int64             `json:"keys"`
	Misaligned  int64             `json:"misaligned"`
	Dropped     int64             `json:"dropped"`
	Outputs     int64             `json:"outputs"`
	Late        int64             `json:"late"` // of the dead letters
	Watermark   time.Time         `json:"watermark,omitzero"`
	Workers     []Worker          `json:"workers"`
	Unowned     []int             `json:"unowned"`
	Load        []int64           `json:"load"` // records applied, by key group
	// GroupSkew is the load of HottestGroup over the mean, and WorkerSkew that of
	// the busiest worker. Even is 1; with no load both are 0.
	GroupSkew    float64 `json:"group_skew"`
	WorkerSkew   float64 `json:"worker_skew"`
	HottestGroup int     `json:"hottest_group"`
}

func (s Stage) watermark() (t time.Time) {
	if s.Files != nil {
		t = s.Files.Watermark
	} else if s.Keyed != nil {
		t = s.Keyed.Watermark
	}
	return t
}

// Worker is a live keyed worker and its share.
type Worker struct {
	ID       string `json:"id"`
	Groups   []int  `json:"groups"`
	Load     int64  `json:"load"`
	Retrying string `json:"retrying,omitempty"`
}
