// Package gap accounts for the source sequences that a stage has passed without
// reading them. A record of them is bounded in size and never forgets a sequence:
// with too many gaps to list, the oldest are joined.
package gap

import (
	"cmp"
	"fmt"
	"slices"
)

// mostListed is how many gaps a Record keeps apart.
const mostListed = 100

// Gap is a range of source sequences whose messages were removed before a stage read them.
type Gap struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// Missing is how many of them were. That is all, unless gaps have been joined.
	Missing uint64 `json:"missing"`
}

// Of returns the gap in which all of first to last are missing.
func Of(first, last uint64) Gap { return Gap{first, last, last - first + 1} }

func (g Gap) String() string {
	switch {
	case g.First == g.Last:
		return fmt.Sprintf("sequence %d", g.First)
	case g != Of(g.First, g.Last):
		return fmt.Sprintf("%d of the sequences %d to %d", g.Missing, g.First, g.Last)
	}
	return fmt.Sprintf("sequences %d to %d", g.First, g.Last)
}

// Record is what was passed. The zero Record says that nothing was.
type Record struct {
	// Start is where reading really began, if older messages expired before it could.
	Start uint64 `json:"start,omitempty"`
	// Gaps are in order, and do not touch.
	Gaps []Gap `json:"gaps,omitempty"`
}

// IsZero reports whether nothing was passed.
func (r Record) IsZero() bool { return r.Start == 0 && len(r.Gaps) == 0 }

// Missing is the number of sequences in all the gaps.
func (r Record) Missing() (n uint64) {
	for _, g := range r.Gaps {
		n += g.Missing
	}
	return n
}

// Reaches reports whether seq lies in a gap.
func (r Record) Reaches(seq uint64) bool {
	return slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.First <= seq && seq <= g.Last })
}

// With returns the union of two records, and changes neither. A sequence that
// both have counts once.
func (r Record) With(other Record) Record {
	union := Record{Start: max(r.Start, other.Start)}
	all := slices.Concat(r.Gaps, other.Gaps)
	slices.SortStableFunc(all, func(a, b Gap) int { return cmp.Compare(a.First, b.First) })
	for _, g := range all {
		if n := len(union.Gaps); n > 0 && g.First <= union.Gaps[n-1].Last+1 {
			union.Gaps[n-1] = join(union.Gaps[n-1], g)
		} else {
			union.Gaps = append(union.Gaps, g)
		}
	}
	for ; len(union.Gaps) > mostListed; union.Gaps = union.Gaps[1:] {
		union.Gaps[1] = join(union.Gaps[0], union.Gaps[1])
	}
	return union
}

// join returns the gap that spans a, and b which begins no earlier.
func join(a, b Gap) Gap {
	var shared uint64
	if end := min(a.Last, b.Last); end >= b.First {
		shared = min(end-b.First+1, a.Missing, b.Missing)
	}
	return Gap{a.First, max(a.Last, b.Last), a.Missing + b.Missing - shared}
}
