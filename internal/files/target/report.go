package target

import (
	"cmp"
	"slices"
)

// ProblemsListed is how many problems a report spells out; it counts them all.
const ProblemsListed = 1000

// Kind is a sort of problem.
type Kind string

// What Verify can find.
const (
	// Missing is a file that a manifest lists and that is not there.
	Missing Kind = "missing"
	// Changed is a file whose size or checksum is not its manifest's.
	Changed Kind = "changed"
	// Unlisted is a file that no manifest or plan lists.
	Unlisted Kind = "unlisted"
	// Damaged is a manifest, plan or owner file that cannot be read.
	Damaged Kind = "damaged"
	// Newer is one that a newer Millrace wrote.
	Newer Kind = "newer"
	// Inconsistent is manifests that do not fit together: a lost one, a gap or an
	// overlap in the source, totals that do not add up, a name committed twice.
	Inconsistent Kind = "inconsistent"
	// Unfinished is a write, or a clearing, that stopped part of the way.
	Unfinished Kind = "unfinished"
)

// Problem is one finding of Verify.
type Problem struct {
	Kind   Kind   `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

func (p Problem) String() string { return string(p.Kind) + " " + p.Name + ": " + p.Detail }

// Report is the outcome of Verify.
type Report struct {
	Summary
	// Uncommitted counts the files that a plan names but no manifest yet.
	Uncommitted int64 `json:"uncommitted"`
	// TempObjects counts the objects in the temp folder.
	TempObjects int64 `json:"temp_objects"`
	// Removed counts the committed records that --retain has removed.
	Removed int64 `json:"removed"`
	// Table is there if the target is one.
	Table *TableReport `json:"table,omitempty"`
	// Counts has the number of problems of each kind.
	Counts map[Kind]int `json:"problem_counts"`
	// Problems spells out up to ProblemsListed of them, by name.
	Problems []Problem `json:"problems"`
}

// OK reports whether no problem was found.
func (r *Report) OK() bool { return len(r.Counts) == 0 }

func (r *Report) sort() {
	slices.SortFunc(r.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail))
	})
}
