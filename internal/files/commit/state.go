package commit

import (
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

// MaxCauses is the most causes by which dead letters are counted; the rest are "other".
const MaxCauses = 32

// never is the watermark before the first event.
const never = Millis(math.MinInt64 / 2)

// state is all that a Gatherer needs to go on. Its size depends on what is not
// yet committed, never on history.
type state struct {
	Totals Totals `json:"totals"`
	// Ended says that the last round has been returned.
	Ended   bool                `json:"ended,omitempty"`
	Arrived map[int64]*attempts `json:"arrived"`

	// Cut is the latest bundle taken, and CutSeq its place in the writers' log.
	Cut    *Bundle `json:"cut,omitempty"`
	CutSeq uint64  `json:"cut_seq,omitempty"`
	// Mark is the latest that a cut has brought.
	Mark record.Mark `json:"mark,omitzero"`
	// Source and Counts are those of the next commit, so far.
	Source *Range `json:"source,omitempty"`
	Counts Counts `json:"ledger"`
	// Unwritten is that commit's tally.
	Unwritten record.Tally `json:"tally,omitzero"`
	// Lacks is what that commit's Source lacks.
	Lacks gap.Record `json:"lacks,omitzero"`

	Watermark Millis `json:"watermark"`
	// Now is the latest cut time; Quiet adds up the time between cuts that the
	// writers did not spend behind the source.
	Now   Millis `json:"now"`
	Quiet Millis `json:"quiet"`

	// Open holds what waits, by window start. An unwindowed write uses 0.
	Open  map[Millis]*pane `json:"open"`
	Panes paneCounts       `json:"panes,omitempty"`
	// PanesByLength stands in for Panes after a barrier, from which on the window can change.
	PanesByLength map[Millis]paneCounts `json:"panes_by_length,omitempty"`
	// Folders holds the end of the last window of each folder that awaits its marker.
	Folders map[string]Millis `json:"folders"`
	// Passed holds those that the watermark has passed, each with the source's last sequence at that moment.
	Passed map[string]uint64 `json:"passed,omitempty"`

	// Takeover is the latest, after which the old pipeline may still leave objects.
	Takeover *Takeover `json:"takeover,omitempty"`
	// DoubtFrom is that of a takeover's Doubt, and is not stored.
	DoubtFrom uint64 `json:"-"`

	Dead      []DeadLetters `json:"dead,omitempty"`
	DeadSince Millis        `json:"dead_since,omitempty"`
}

func newState() state {
	return state{Arrived: map[int64]*attempts{}, Watermark: never, Open: map[Millis]*pane{}, Folders: map[string]Millis{}, Passed: map[string]uint64{}}
}

// Totals are counts since the pipeline was made.
type Totals struct {
	// Bundles, Records and DeadLetters count what has been taken.
	Bundles     int64            `json:"bundles"`
	Records     int64            `json:"records"`
	DeadLetters int64            `json:"dead_letters"`
	Causes      map[string]int64 `json:"causes,omitempty"`
	// Commits counts those of the rounds that have been returned.
	Commits int64 `json:"commits"`
	record.Tally
	// Passed is what the bundles taken lack of the source.
	Passed gap.Record `json:"passed,omitzero"`
}

// DeadLetters is a dead-letter file under its final name.
type DeadLetters struct {
	Entry
	// Temp is the object that it is a copy of, if any.
	Temp string `json:"temp,omitempty"`
}

func (s *state) addDeadLetters(d DeadLetters, causes map[string]int64) {
	if len(s.Dead) == 0 {
		s.DeadSince = s.Now
	}
	s.Dead = append(s.Dead, d)
	s.Totals.DeadLetters += d.Records
	s.Counts.add(d.Records)
	if s.Totals.Causes == nil {
		s.Totals.Causes = map[string]int64{}
	}
	for _, cause := range slices.Sorted(maps.Keys(causes)) {
		n := causes[cause]
		if _, known := s.Totals.Causes[cause]; !known && len(s.Totals.Causes) >= MaxCauses {
			cause = "other"
		}
		s.Totals.Causes[cause] += n
	}
}

func (l *Counts) add(records int64) {
	l.Gathered += records
	l.Waiting += records
}

// Status is how far a Gatherer has come.
type Status struct {
	Totals
	// Through is the last source sequence of the bundles taken, and CutSeq the
	// place of the latest of them in the writers' log.
	Through, CutSeq uint64
	// Settled is the number of dead letters that those bundles replayed or discarded.
	Settled uint64
	// Mark is that of the message at Through, or of an earlier one.
	Mark record.Mark
	// Watermark is nil before the first event, and in an unwindowed write.
	Watermark *Millis
	// Uncommitted is the number of records that wait for a round.
	Uncommitted int64
	// Barrier is the one at which the latest bundle ends, if any.
	Barrier int
	// Ended says that the last round has been returned.
	Ended bool
}

// Status returns how far g has come.
func (g *Gatherer) Status() Status {
	s := Status{Totals: g.Totals, CutSeq: g.CutSeq, Mark: g.Mark, Uncommitted: g.Counts.Waiting, Ended: g.Ended}
	s.Causes = maps.Clone(s.Causes)
	if g.Cut != nil {
		if s.Through, s.Settled = g.Cut.Source.Last, g.Cut.Settled; g.Cut.Closes {
			s.Barrier = g.Cut.Barriers
		}
	}
	if g.Watermark != never {
		s.Watermark = new(g.Watermark)
	}
	return s
}

// Committed is the sum of the manifests' data files.
type Committed struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Add counts a manifest.
func (c *Committed) Add(m *Manifest) {
	for _, f := range m.Files {
		c.Files++
		c.Bytes += f.Size
	}
}

type checkpoint struct {
	V int `json:"v"`
	state
	Committed Committed `json:"committed"`
}

// Checkpoint returns g's state and the given sum, for Restore. Every round that
// g has returned must be finished.
func (g *Gatherer) Checkpoint(sum Committed) []byte {
	return seal(checkpoint{V: g.Cut.version(), state: g.state, Committed: sum})
}

// Restore is the inverse of Checkpoint. Its errors are *FormatError.
func Restore(c Config, data []byte) (*Gatherer, Committed, error) {
	stored, err := unseal[checkpoint]("checkpoint", data, cutVersion)
	if err != nil {
		return nil, Committed{}, err
	}
	g := NewGatherer(c)
	if g.state = stored.state; g.Passed == nil {
		g.Passed = map[string]uint64{}
	}
	return g, stored.Committed, nil
}
