// Package assignment decides which keyed worker owns which key groups.
//
// An assignment is a plain value. Any worker may compute the next one from the last
// and the live workers; a compare-and-set in NATS picks one result for all.
// Invariants: no group has two owners; workers that share the groups out by
// themselves own all of them, in shares that differ by at most one; and a
// change moves no more groups than those shares require.
package assignment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/spans"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/partition"
)

// Version is the version of the stored assignment.
const Version = 1

// withSpans is its version where the members have Spans.
const withSpans = 2

// Member is one run of one worker.
type Member struct {
	ID   string `json:"id"`   // random, new for each run
	Name string `json:"name"` // for people: host and process
	// Parallelism is 0 for a worker that shares the groups out by itself.
	Parallelism int `json:"parallelism,omitempty"`
	// Index is the worker's own with a fixed Parallelism, else its place in the assignment.
	Index  int   `json:"index"`
	Groups []int `json:"groups,omitempty"` // ascending
	// Spans stand for Groups in a stored assignment that those would not fit.
	Spans []spans.Span `json:"spans,omitempty"`
}

// Assignment gives each of a pipeline's workers its groups.
type Assignment struct {
	V       int      `json:"v"`
	Members []Member `json:"members"` // oldest first; all have one Parallelism
	// Generation is that of the key groups which it shares out.
	Generation int `json:"generation,omitempty"`
}

// Encode returns the stored form: the short one, if the other is larger than room.
func (r Assignment) Encode(room int) ([]byte, error) {
	data, err := json.Marshal(r)
	if err != nil || len(data) <= room {
		return data, err
	}
	r.V, r.Members = withSpans, slices.Clone(r.Members)
	for i := range r.Members {
		m := &r.Members[i]
		m.Groups, m.Spans = nil, spans.Of(m.Groups)
	}
	return json.Marshal(r)
}

// GenerationOf returns that of a stored assignment. If that cannot be read, Decode says why.
func GenerationOf(data []byte) int {
	var r Assignment
	_ = json.Unmarshal(data, &r)
	return r.Generation
}

// Decode reads a stored assignment.
func Decode(data []byte, keyGroups int) (r Assignment, err error) {
	if err := versioned.Unmarshal(data, &r, &r.V, withSpans); err != nil {
		return Assignment{}, fmt.Errorf("reading the assignment: %w", err)
	}
	owned := make([]bool, keyGroups)
	for i := range r.Members {
		m := &r.Members[i]
		m.Groups, m.Spans = spans.Append(m.Groups, m.Spans, keyGroups), nil
		for _, g := range m.Groups {
			if g < 0 || g >= keyGroups || owned[g] {
				return Assignment{}, fmt.Errorf("it is an assignment in which group %d does not exist or has two owners", g)
			}
			owned[g] = true
		}
	}
	return r, nil
}

// Find returns the member with the given ID.
func (r Assignment) Find(id string) (Member, bool) {
	i := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id })
	if i < 0 {
		return Member{}, false
	}
	return r.Members[i], true
}

// Owner returns the member that owns a group.
func (r Assignment) Owner(group int) (Member, bool) {
	for _, m := range r.Members {
		if _, ok := slices.BinarySearch(m.Groups, group); ok {
			return m, true
		}
	}
	return Member{}, false
}

// Parallelism is the number of workers among which the groups are divided.
func (r Assignment) Parallelism() int {
	if len(r.Members) > 0 && r.Members[0].Parallelism > 0 {
		return r.Members[0].Parallelism
	}
	return len(r.Members)
}

// Equal reports whether two assignments make the same assignment.
func (r Assignment) Equal(o Assignment) bool {
	return slices.EqualFunc(r.Members, o.Members, func(a, b Member) bool {
		return a.ID == b.ID && a.Index == b.Index && slices.Equal(a.Groups, b.Groups)
	})
}

// Next returns the assignment for the given live workers. Members that are still
// alive come first and set the parallelism; a newcomer with another is left out.
func (r Assignment) Next(live []Member, keyGroups int) Assignment {
	next := Assignment{V: Version}
	for _, m := range r.Members {
		if slices.ContainsFunc(live, func(l Member) bool { return l.ID == m.ID }) {
			m.Groups = slices.Clone(m.Groups)
			next.Members = append(next.Members, m)
		}
	}
	byID := func(a, b Member) int { return cmp.Compare(a.ID, b.ID) }
	for _, m := range slices.SortedFunc(slices.Values(live), byID) {
		if _, known := next.Find(m.ID); known {
			continue
		}
		if len(next.Members) == 0 || next.Members[0].Parallelism == m.Parallelism {
			m.Groups = nil
			next.Members = append(next.Members, m)
		}
	}
	switch {
	case len(next.Members) == 0:
	case next.Members[0].Parallelism > 0:
		assignRanges(next.Members, keyGroups)
	default:
		shareOut(next.Members, keyGroups)
	}
	return next
}

// assignRanges gives each index's range to its oldest member; a second member
// with that index stands by.
func assignRanges(members []Member, keyGroups int) {
	holder := make(map[int]*Member, len(members))
	for i := range members {
		m := &members[i]
		m.Groups = nil
		if holder[m.Index] == nil {
			holder[m.Index] = m
		}
	}
	for g := range keyGroups {
		if m := holder[partition.Owner(g, members[0].Parallelism, keyGroups)]; m != nil {
			m.Groups = append(m.Groups, g)
		}
	}
}

// shareOut evens the shares. The larger shares go to the members that hold the
// most already, which is what makes the number of moves the least possible.
func shareOut(members []Member, keyGroups int) {
	byLoad := make([]*Member, len(members))
	for i := range members {
		members[i].Index = i
		byLoad[i] = &members[i]
	}
	slices.SortStableFunc(byLoad, func(a, b *Member) int { return cmp.Compare(len(b.Groups), len(a.Groups)) })
	share := func(rank int) int { return (keyGroups + len(members) - 1 - rank) / len(members) }

	kept := make(map[int]bool, keyGroups)
	for rank, m := range byLoad {
		m.Groups = m.Groups[:min(len(m.Groups), share(rank))]
		for _, g := range m.Groups {
			kept[g] = true
		}
	}
	g := 0
	for rank, m := range byLoad {
		for ; len(m.Groups) < share(rank); g++ {
			if !kept[g] {
				m.Groups = append(m.Groups, g)
			}
		}
		slices.Sort(m.Groups)
	}
}
