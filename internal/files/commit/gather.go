package commit

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Gatherer turns FileResults, in stream order, into rounds of commits. After
// each Add, call Next until it has no more.
type Gatherer struct {
	config Config
	state
	// bundles is an external pipeline's number of bundles, or -1 while unknown.
	bundles int64
	// claimed holds the winners' temp names. External writers choose their own
	// names, so two might announce one object.
	claimed map[string]struct{}
	// recalled says that the state comes from manifests, and not from a checkpoint.
	recalled bool
}

// attempts is what has arrived for a bundle that has not been taken yet.
type attempts struct {
	// Parts holds each attempt's FileResults by part; once there is a winner, its alone.
	Parts  map[string]map[int]*FileResult `json:"parts"`
	Winner string                         `json:"winner,omitempty"`
}

// Step is what taking one bundle asks of the finalizer.
type Step struct {
	// DeadLetters are to be copied to their names before the bundle is reported.
	DeadLetters []DeadLetters
	// Round, if not nil, is due now.
	Round *Round
}

// NewGatherer returns the Gatherer of a pipeline that has read nothing.
func NewGatherer(c Config) *Gatherer {
	return &Gatherer{config: c, state: newState(), bundles: -1, claimed: map[string]struct{}{}}
}

// Add takes a message. Repeats and the attempts that lose are dropped. An error
// is the reason for a dead letter, and then the message has had no effect.
func (g *Gatherer) Add(data []byte) error {
	r, err := g.parse(data)
	if r == nil {
		return err
	}
	if g.bundles >= 0 && r.Bundle >= g.bundles {
		return fmt.Errorf("bundle %d is beyond the end: the pipeline ended with %d bundles, which count from 0", r.Bundle, g.bundles)
	}
	b := g.Arrived[r.Bundle]
	if r.Bundle < g.Totals.Bundles || g.Ended || b != nil && b.Winner != "" {
		return nil
	}
	if b == nil {
		b = &attempts{Parts: map[string]map[int]*FileResult{}}
	}
	parts := b.Parts[r.Attempt]
	if err := checkSibling(parts, r); err != nil || parts[r.Part] != nil {
		return err
	}
	if parts == nil {
		parts = map[int]*FileResult{}
	}
	parts[r.Part] = r
	if len(parts) == r.Parts {
		if err := g.claim(parts); err != nil {
			delete(parts, r.Part)
			return err
		}
		clear(b.Parts)
		b.Winner = r.Attempt
	}
	b.Parts[r.Attempt], g.Arrived[r.Bundle] = parts, b
	return nil
}

// checkSibling holds r against the parts of its attempt that came before it.
func checkSibling(parts map[int]*FileResult, r *FileResult) error {
	if earlier := parts[r.Part]; earlier != nil && !bytes.Equal(earlier.Encode(), r.Encode()) {
		return fmt.Errorf("part %d of this attempt came before with other content; give a new attempt a new name", r.Part)
	}
	switch sibling := anyPart(parts); {
	case sibling == nil:
	case sibling.Parts != r.Parts:
		return fmt.Errorf("parts is %d, but an earlier part of this attempt said %d", r.Parts, sibling.Parts)
	case r.Cut != nil && *r.Cut != *sibling.Cut:
		return errors.New("the cut differs from that in an earlier part of this attempt")
	}
	return nil
}

func anyPart(parts map[int]*FileResult) *FileResult {
	for _, r := range parts {
		return r
	}
	return nil
}

func inOrder(parts map[int]*FileResult) iter.Seq[*FileResult] {
	return func(yield func(*FileResult) bool) {
		for i := range len(parts) {
			if !yield(parts[i]) {
				return
			}
		}
	}
}

func (r *FileResult) temps() []string {
	names := make([]string, 0, len(r.Files)+len(r.DeadLetters))
	for _, f := range r.Files {
		names = append(names, f.Temp)
	}
	for _, f := range r.DeadLetters {
		names = append(names, f.Temp)
	}
	return names
}

// claim reserves a complete attempt's temp names, all or none.
func (g *Gatherer) claim(parts map[int]*FileResult) error {
	if !g.config.External {
		return nil
	}
	var mine []string
	for r := range inOrder(parts) {
		for _, name := range r.temps() {
			if _, taken := g.claimed[name]; taken {
				for _, name := range mine {
					delete(g.claimed, name)
				}
				return fmt.Errorf("temp %q is announced twice, which would double its records", name)
			}
			g.claimed[name] = struct{}{}
			mine = append(mine, name)
		}
	}
	return nil
}

// Reject accounts for the dead-letter file of a message that Add refused.
func (g *Gatherer) Reject(file Entry, cause string) {
	g.addDeadLetters(DeadLetters{Entry: file}, map[string]int64{cause: file.Records})
}

// Ready reports whether the next bundle has a winner.
func (g *Gatherer) Ready() bool {
	b := g.Arrived[g.Totals.Bundles]
	return b != nil && b.Winner != ""
}

// Next takes the next bundle, if it has a winner. An error means that the
// bundles do not follow each other in the source.
func (g *Gatherer) Next() (step Step, ok bool, err error) {
	number := g.Totals.Bundles
	b := g.Arrived[number]
	if b == nil || b.Winner == "" || g.Ended {
		return Step{}, false, nil
	}
	parts := b.Parts[b.Winner]
	cut := parts[0].Cut
	if cut != nil {
		if err := g.advance(cut, parts[0].CutSeq); err != nil {
			return Step{}, false, err
		}
	}
	delete(g.Arrived, number)
	g.Totals.Bundles++

	watermark, records := g.Watermark, g.Totals.Records
	for r := range inOrder(parts) {
		g.addFiles(r, watermark)
		g.Unwritten.Add(r.Tally)
		g.Totals.Add(r.Tally)
		if !r.Passed.IsZero() {
			g.Lacks, g.Totals.Passed = g.Lacks.With(r.Passed), g.Totals.Passed.With(r.Passed)
		}
		for _, f := range r.DeadLetters {
			name := deadLetterKey(number, len(step.DeadLetters))
			if f.Settled > 0 {
				name = settledKey(number)
			}
			d := DeadLetters{Entry: Entry{Name: name, Size: f.Size, Records: f.Records, SHA256: f.SHA256, Settled: f.Settled}, Temp: f.Temp}
			g.addDeadLetters(d, f.Causes)
			step.DeadLetters = append(step.DeadLetters, d)
		}
	}
	switch {
	case cut != nil && cut.Last:
		step.Round = g.lastRound()
	case g.config.Continuous() && cut.Closes:
		step.Round = g.barrierRound()
	case g.config.Continuous():
		step.Round = g.dueRound(cut.CaughtUp && g.Totals.Records == records)
	}
	return step, true, nil
}

// Expect says that an external pipeline has ended with this many bundles. It
// returns false if a later bundle has been added already: then gather again
// with a new Gatherer, which refuses that bundle's messages.
func (g *Gatherer) Expect(bundles int64) bool {
	g.bundles = bundles
	for number := range g.Arrived {
		if number >= bundles {
			return false
		}
	}
	return g.Totals.Bundles <= bundles
}

// Freeze returns an external pipeline's one round, if every bundle that it
// expects has been taken, and otherwise nil.
func (g *Gatherer) Freeze() *Round {
	if g.Ended || g.Totals.Bundles != g.bundles {
		return nil
	}
	return g.lastRound()
}

// Waiting says which bundle and part the next commit lacks, or returns "" if
// none is known to be missing.
func (g *Gatherer) Waiting() string {
	number := g.Totals.Bundles
	b := g.Arrived[number]
	switch {
	case g.Ended || b != nil && b.Winner != "":
		return ""
	case b == nil && len(g.Arrived) == 0 && number >= g.bundles:
		return ""
	case b == nil:
		return fmt.Sprintf("bundle %d has no result yet", number)
	}
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(b.Parts)), func(x, y string) int {
		return missing(b.Parts[x]) - missing(b.Parts[y])
	})
	parts, first := b.Parts[nearest], 0
	for parts[first] != nil {
		first++
	}
	text := fmt.Sprintf("bundle %d is missing part %d of %d", number, first, anyPart(parts).Parts)
	if more := missing(parts) - 1; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("%s (attempt %q)", text, nearest)
}

func missing(parts map[int]*FileResult) int { return anyPart(parts).Parts - len(parts) }

// Garbage returns those of the listed temp objects that no later round can
// need: the objects of bundles that have been taken, unless they still wait.
// It holds for ever, so even a finalizer that slept may act on it, provided that
// the rounds returned so far are finished.
func (g *Gatherer) Garbage(temps []string) []string {
	waiting := map[string]bool{}
	for _, p := range g.Open {
		for _, d := range p.Destinations {
			for _, f := range d.Files {
				waiting[f.Temp] = true
			}
		}
	}
	for _, d := range g.Dead {
		waiting[d.Temp] = true
	}
	var garbage []string
	for _, name := range temps {
		if bundle, ok := TempBundle(name); ok && bundle < g.Totals.Bundles && !waiting[name] {
			garbage = append(garbage, name)
		}
	}
	return garbage
}
