package commit

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/record"
)

const (
	// MaxBundleNumber is the greatest bundle number: the ten digits of a temp name.
	MaxBundleNumber = 9_999_999_999
	// MaxBundleFiles is the most temp objects that one bundle may need. Each costs
	// memory until the attempt is announced.
	MaxBundleFiles = 500_000
)

// Range is the source sequences First to Last, both included. An empty range
// has Last == First-1, so that it still has a place between its neighbours.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// After returns the empty range that follows sequence seq.
func After(seq uint64) Range { return Range{First: seq + 1, Last: seq} }

// Empty reports whether the range holds no sequence.
func (r Range) Empty() bool { return r.Last < r.First }

func (r Range) valid() bool { return r.First > 0 && r.Last >= r.First-1 }

func (r Range) String() string {
	if r.Empty() {
		return fmt.Sprintf("no sequence (after %d)", r.Last)
	}
	return fmt.Sprintf("sequences %d to %d", r.First, r.Last)
}

// Millis is a time in milliseconds since the Unix epoch. Unlike time.Time it
// can be stored whatever its year, and event times come from users.
type Millis int64

// MillisOf returns t, rounded down to the millisecond.
func MillisOf(t time.Time) Millis { return Millis(t.UnixMilli()) }

// Time returns m in UTC.
func (m Millis) Time() time.Time { return time.UnixMilli(int64(m)).UTC() }

// WindowStart returns the start of the tumbling window that holds m. Windows
// are aligned to the Unix epoch.
func (m Millis) WindowStart(length time.Duration) Millis {
	n := span(length)
	return m - (m%n+n)%n
}

func span(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Bundle is one cut of the source: the message of the writers' fenced log.
// Bundles count from 0, and each begins where the one before it ends.
type Bundle struct {
	V      int   `json:"v"`
	Number int64 `json:"number"`
	Source Range `json:"source"`
	// Mark is that of the message at the end of Source, unless that was gone.
	Mark record.Mark `json:"mark,omitzero"`
	// Time is when the bundle was cut. Only a windowed pipeline needs it.
	Time Millis `json:"time,omitempty"`
	// CaughtUp says that the source held nothing beyond this bundle when it was
	// cut. Time spent behind the source does not count as a quiet stream.
	CaughtUp bool `json:"caught_up,omitempty"`
	// Backlog is how many sequences the source held beyond it.
	Backlog uint64 `json:"backlog,omitempty"`
	// Last says that the pipeline has ended with Number+1 bundles. Every
	// pipeline with a source has a last bundle, which may be empty.
	Last bool `json:"last,omitempty"`

	// Revision is that of the settings with which the bundle is written: 0 until the first.
	Revision int `json:"revision,omitempty"`
	// Schema is the number of the columns that its files have.
	Schema int `json:"schema,omitempty"`
	// Barriers counts the pipeline's barriers so far, and Closes says that the
	// bundle ends at the latest.
	Barriers int  `json:"barriers,omitempty"`
	Closes   bool `json:"closes,omitempty"`
	// Replay, if not 0, is the sequence of an entry in the stage's log of replays. The
	// bundle holds that entry's records, and none of the source.
	Replay uint64 `json:"replay,omitempty"`
	// Settled is the number of dead letters in the entries that have been cut so far.
	Settled uint64 `json:"settled,omitempty"`
}

// Next returns the empty bundle that would follow b.
func (b Bundle) Next(revision, barriers int) Bundle {
	return Bundle{Number: b.Number + 1, Source: After(b.Source.Last), Mark: b.Mark, Revision: revision, Schema: b.Schema, Barriers: barriers, Settled: b.Settled}
}

// version is the least that holds the cut, and so any FileResult or checkpoint that has it.
func (b *Bundle) version() int {
	if b != nil && (b.Barriers > 0 || b.Schema > 0 || b.Settled > 0) {
		return cutVersion
	}
	return Version
}

// Encode returns the bundle's message, in the current version.
func (b Bundle) Encode() []byte {
	b.V = b.version()
	return marshal(b)
}

// DecodeBundle reads a message of the writers' log. Its errors are *FormatError.
func DecodeBundle(data []byte) (Bundle, error) {
	var b Bundle
	if err := checkVersion("cut", data, cutVersion); err != nil {
		return b, err
	}
	err := json.Unmarshal(data, &b)
	if err == nil {
		err = b.validate()
	}
	if err != nil {
		return Bundle{}, damaged("cut", err)
	}
	return b, nil
}

func (b Bundle) validate() error {
	if b.Number < 0 || b.Number > MaxBundleNumber {
		return fmt.Errorf("bundle %d is not between 0 and %d", b.Number, int64(MaxBundleNumber))
	}
	if !b.Source.valid() {
		return fmt.Errorf("%d to %d is not a range of source sequences", b.Source.First, b.Source.Last)
	}
	return nil
}
