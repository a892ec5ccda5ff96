package commit

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

// GlobalWindow is the window of an unwindowed write, and of a commit that
// holds no data file.
const GlobalWindow = "global"

// Header is what a commit's plan, manifest and events all say about it.
type Header struct {
	Pipeline   string `json:"pipeline"`
	PipelineID string `json:"pipeline_id"`
	// Commit counts from 0.
	Commit int64 `json:"commit"`
	// Window is GlobalWindow, or the window's start as file names spell it.
	Window string `json:"window"`
	// WindowStart and WindowEnd are RFC 3339 times; the global window has none.
	WindowStart string `json:"window_start,omitempty"`
	WindowEnd   string `json:"window_end,omitempty"`
	Pane        int    `json:"pane"`
	// Source is the part of the source that was gathered since the commit
	// before. Its records are in this commit or wait for a later one. A pipeline
	// with external writers has none.
	Source *Range `json:"source,omitempty"`
	// DrawnFrom spans the bundles that fed a window's files. Unlike Source, it
	// may overlap that of other commits.
	DrawnFrom *Range `json:"drawn_from,omitempty"`
	// Revision is that of the settings with which the files were written. It is
	// left out until the pipeline is first revised.
	Revision int `json:"revision,omitempty"`
	// Takeover is in the commit with which this pipeline took the target over.
	Takeover *Takeover `json:"takeover,omitempty"`
	// Last marks the pipeline's last commit.
	Last bool `json:"last,omitempty"`
}

// Counts account for records, dead letters included. One bundle feeds several
// windows, so ranges alone cannot show that every record was committed once.
type Counts struct {
	// Gathered is the number of records in the commit's Source.
	Gathered int64 `json:"gathered"`
	// Waiting is the number gathered by this and earlier commits that are in no
	// commit yet.
	Waiting int64 `json:"waiting"`
}

// Passed is what a commit's Source lacks: messages that were removed before they were read.
type Passed struct {
	// Start is where reading really began, if older messages expired before it could.
	Start uint64    `json:"start,omitempty"`
	Gaps  []gap.Gap `json:"gaps,omitempty"`
}

// Entry is a committed file.
type Entry struct {
	// Name is the file's key, relative to the target.
	Name string `json:"name"`
	// Destination is the folder that the file's records were routed to.
	Destination string `json:"destination,omitempty"`
	Size        int64  `json:"size"`
	Records     int64  `json:"records"`
	SHA256      string `json:"sha256"`
	// Schema is the number of the file's columns, which counts from 0.
	Schema int `json:"schema,omitempty"`
	// Settled is the number of IDs in a file of settled dead letters, which has no records.
	Settled int64 `json:"settled,omitempty"`
}

// Manifest is the record of a commit. It holds no wall-clock time, so whoever
// writes it writes the same bytes.
type Manifest struct {
	V int `json:"v"`
	Header
	Counts
	// Tally counts what the commit's Source held besides Gathered.
	record.Tally
	Passed
	Files       []Entry `json:"files"`
	DeadLetters []Entry `json:"dead_letters,omitempty"`
}

// Encode returns the manifest's stored form, in the current version.
func (m Manifest) Encode() []byte {
	m.V = Version
	if m.Files == nil {
		m.Files = []Entry{}
	}
	return seal(m)
}

// DecodeManifest reads a stored manifest. Its errors are *FormatError.
func DecodeManifest(data []byte) (*Manifest, error) {
	return unseal[Manifest]("manifest", data, Version)
}

// Records is the number of records in the commit, dead letters included.
func (m *Manifest) Records() int64 { return records(m.Files) + records(m.DeadLetters) }

func records(entries []Entry) (n int64) {
	for _, e := range entries {
		n += e.Records
	}
	return n
}

// Coverage checks that commits cover the source with no gap and no overlap.
// Add a target's manifests in the order of their keys. The zero value is ready,
// and its memory does not grow.
type Coverage struct {
	seen    bool
	last    Header
	waiting int64
	source  *Range
}

// Add takes the next manifest and returns what is wrong with it, a sentence each.
func (c *Coverage) Add(m *Manifest) []string {
	var problems []string
	report := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }

	want, follows := int64(0), m.PipelineID
	if t := m.Takeover; t != nil {
		if follows = t.PipelineID; t.Seam != nil {
			c.waiting -= t.Seam.Abandoned
		}
	}
	if c.seen {
		want = c.last.Commit + 1
		if follows != c.last.PipelineID {
			report("commit %d belongs to pipeline %s (%s), but commit %d to %s (%s)",
				m.Commit, m.Pipeline, m.PipelineID, c.last.Commit, c.last.Pipeline, c.last.PipelineID)
		}
		if c.last.Last && m.Takeover == nil {
			report("commit %d follows commit %d, which is marked as the last", m.Commit, c.last.Commit)
		}
	}
	switch {
	case m.Commit == want+1:
		report("the manifest of commit %d is missing", want)
	case m.Commit > want:
		report("the manifests of commits %d to %d are missing", want, m.Commit-1)
	case m.Commit < want:
		report("commit %d comes again, after commit %d", m.Commit, c.last.Commit)
	case c.waiting+m.Gathered != m.Records()+m.Waiting:
		report("commit %d does not add up: %d records were waiting and %d were gathered, but %d are committed and %d still wait",
			m.Commit, c.waiting, m.Gathered, m.Records(), m.Waiting)
	}
	if m.Last && m.Waiting != 0 {
		report("commit %d is the last, but leaves %d records in no file", m.Commit, m.Waiting)
	}
	problems = slices.Concat(problems, c.extend(m))
	if m.Takeover != nil && m.Takeover.Seam != nil {
		c.source = new(After(m.Takeover.Seam.Start - 1))
	}
	c.seen, c.last, c.waiting = true, m.Header, m.Waiting
	return problems
}

func (c *Coverage) extend(m *Manifest) []string {
	if c.seen && (c.last.Source == nil) != (m.Source == nil) {
		return []string{fmt.Sprintf("only one of commits %d and %d has a source range", c.last.Commit, m.Commit)}
	}
	if m.Source == nil {
		return nil
	}
	if c.source == nil {
		c.source = new(*m.Source)
		return nil
	}
	through := c.source.Last
	c.source.Last = max(through, m.Source.Last)
	switch {
	case m.Source.First > through+1:
		return []string{fmt.Sprintf("gap: no commit covers source %v, before commit %d", Range{through + 1, m.Source.First - 1}, m.Commit)}
	case m.Source.First <= through:
		return []string{fmt.Sprintf("overlap: commit %d begins at source sequence %d, but earlier commits reach %d", m.Commit, m.Source.First, through)}
	}
	return nil
}

// Source returns the range that the commits span since the last seam, if they have a source.
func (c *Coverage) Source() (Range, bool) {
	if c.source == nil {
		return Range{}, false
	}
	return *c.source, true
}

// Ended reports whether the latest manifest is the pipeline's last. A target
// that has its _SUCCESS and has not ended has lost its last manifests.
func (c *Coverage) Ended() bool { return c.last.Last }

// Waiting is the number of records in Source that wait for a later commit.
func (c *Coverage) Waiting() int64 { return c.waiting }
