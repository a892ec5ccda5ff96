package target

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/objstore"
)

// Summary is what a target's manifests add up to.
type Summary struct {
	Pipeline     string `json:"pipeline"`
	Commits      int64  `json:"commits"`
	Destinations int    `json:"destinations"`
	// Files, Bytes and Records leave out the dead letters.
	Files       int64 `json:"files"`
	Bytes       int64 `json:"bytes"`
	Records     int64 `json:"records"`
	DeadLetters int64 `json:"dead_letters"`
	// Settled is how many of the dead letters were replayed or discarded. Records has those that were then written.
	Settled int64 `json:"settled,omitempty"`
	record.Tally
	// Source is the range that the commits span since the last seam, if the pipeline has a source.
	Source *commit.Range `json:"source,omitempty"`
	// Passed is what Source lacks.
	commit.Passed
	// Takeovers are the commits with which another pipeline went on.
	Takeovers []Takeover `json:"takeovers,omitempty"`
	// Waiting is the number of records in Source that wait for a later commit.
	Waiting int64 `json:"waiting"`
	// Finished says that the last commit is made and the target marked.
	Finished bool `json:"finished"`
}

// Takeover is a commit with which a pipeline took the target over.
type Takeover struct {
	Commit int64  `json:"commit"`
	By     string `json:"by"`
	// Through is the last source sequence of the commits before.
	Through uint64 `json:"through"`
	commit.Takeover
}

func (t Takeover) String() string {
	text := fmt.Sprintf("At commit %d, pipeline %s took over from %s after source sequence %d", t.Commit, t.By, t.Pipeline, t.Through)
	if t.Seam == nil {
		return text + "."
	}
	text += fmt.Sprintf(", with a seam: it goes on from sequence %d of stream %s", t.Seam.Start, t.Seam.Stream)
	if t.Seam.Abandoned > 0 {
		text += fmt.Sprintf(", without the %d records that were waiting", t.Seam.Abandoned)
	}
	return text + "."
}

// TakeoverOf returns the takeover of a commit that has one.
func TakeoverOf(h commit.Header) Takeover {
	return Takeover{h.Commit, h.Pipeline, cmp.Or(h.Source, &commit.Range{}).Last, *h.Takeover}
}

// Summarize adds up the manifests. It reads no data file.
func Summarize(ctx context.Context, store objstore.Store) (Summary, error) {
	marked, err := isMarked(ctx, store)
	if err != nil {
		return Summary{}, err
	}
	var t tally
	for m, err := range Manifests(ctx, store) {
		if err != nil {
			return Summary{}, err
		}
		t.add(m)
	}
	return t.summary(marked), nil
}

type tally struct {
	sum          Summary
	coverage     commit.Coverage
	destinations map[string]bool
}

// add takes the next manifest, and returns what is wrong with its place among the others.
func (t *tally) add(m *commit.Manifest) []string {
	if t.destinations == nil {
		t.destinations = make(map[string]bool)
	}
	t.sum.Pipeline = m.Pipeline
	t.sum.Commits++
	t.sum.Add(m.Tally)
	if m.Takeover != nil {
		t.sum.Takeovers = append(t.sum.Takeovers, TakeoverOf(m.Header))
	}
	t.sum.Passed = commit.Passed(gap.Record(t.sum.Passed).With(gap.Record(m.Passed)))
	for _, file := range m.Files {
		t.destinations[file.Destination] = true
		t.sum.Files++
		t.sum.Bytes += file.Size
		t.sum.Records += file.Records
	}
	for _, file := range m.DeadLetters {
		t.sum.DeadLetters += file.Records
		t.sum.Settled += file.Settled
	}
	return t.coverage.Add(m)
}

func (t *tally) summary(marked bool) Summary {
	sum := t.sum
	sum.Destinations, sum.Waiting, sum.Finished = len(t.destinations), t.coverage.Waiting(), marked && t.coverage.Ended()
	if source, ok := t.coverage.Source(); ok {
		sum.Source = &source
	}
	return sum
}
