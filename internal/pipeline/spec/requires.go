package spec

import (
	"encoding/json"
	"slices"
)

// Requirement names something that a build must have to serve a pipeline: a
// setting, or one of the features below. The names are stored, and never change.
type Requirement string

// The features: requirements that no setting's tag gives. Each is also in features.
const (
	// ContentEncoding is required once a stage has met a compressed body.
	ContentEncoding Requirement = "content-encoding"
	// MessagePaths reads message:sequence and message:time as such, and not as members of those names.
	MessagePaths Requirement = "message-paths"
	// Barriers is required once a pipeline has been paused or revised.
	Barriers Requirement = "barriers"
	// Replay is required once a dead letter has been replayed or discarded.
	Replay Requirement = "replay"
	// Gaps is required once a gap has been accepted: it must be recorded where it is passed.
	Gaps Requirement = "gaps"
	// Parquet2 and CSV2 are version 2 of those files, and of the columns that they may have.
	Parquet2 Requirement = "parquet-2"
	CSV2     Requirement = "csv-2"
	// Folders2 names folders so that readers find the nulls, and no others.
	Folders2 Requirement = "folders-2"
	// DistinctCounts reads count(distinct f) as such, and not as the count of a field of that name.
	DistinctCounts Requirement = "distinct-counts"
	// MoreAggregates is first, the percentiles and named aggregates.
	MoreAggregates Requirement = "more-aggregates"
	// SingleOutputs sends one output a message, unless --pack-outputs says otherwise.
	SingleOutputs Requirement = "single-outputs"
	// StateVersions is required once a handler that gives its state a version has run.
	StateVersions Requirement = "state-versions"
	// Generations is required once the key groups or the aggregates have been changed.
	Generations Requirement = "generations"
	// InPlace is required while the source refers to files that a run reads in place.
	InPlace Requirement = "in-place"
	// Watermarks keeps a watermark for a handler.
	Watermarks Requirement = "watermarks"
)

var features = []Requirement{
	DistinctCounts, MoreAggregates, SingleOutputs, Watermarks,
	StateVersions, Generations,
	Barriers,
	Replay,
	ContentEncoding, MessagePaths,
	Gaps, InPlace,
	Parquet2, CSV2, Folders2,
}

// Supported lists, in order, the requirements that this build meets.
func Supported() []Requirement {
	all := slices.Clone(features)
	for _, one := range settings {
		if one.requires != "" {
			all = append(all, one.requires)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Beyond lists what s requires that is not among supported.
func (s *Spec) Beyond(supported []Requirement) []Requirement {
	return slices.DeleteFunc(slices.Clone(s.Requires), func(r Requirement) bool { return slices.Contains(supported, r) })
}

// Has reports whether the pipeline requires r, and so follows the reading that r names.
func (s *Spec) Has(r Requirement) bool { return slices.Contains(s.Requires, r) }

// Require keeps the pipeline from builds that lack r, for good.
func (s *Spec) Require(r Requirement) {
	if i, found := slices.BinarySearch(s.Requires, r); !found {
		s.Requires = slices.Insert(slices.Clone(s.Requires), i, r)
	}
}

// adoption says which better defaults and corrected readings Normalize may take.
// The zero value, which a new pipeline has, takes all.
type adoption struct {
	settled  bool // the spec is stored or normalized, and takes none that it has not
	declined []Requirement
}

// adopt is for a step of Normalize to call where the better default or corrected
// reading r would make a difference. It reports whether to take it, and then
// requires it. A pipeline that was made without r goes on without it.
func (s *Spec) adopt(r Requirement) bool {
	if !s.adoption.settled && !slices.Contains(s.adoption.declined, r) {
		s.Require(r)
	}
	return s.Has(r)
}

// settle ends Normalize.
func (s *Spec) settle() {
	for _, one := range settings {
		if one.requires != "" && one.isSet(s) {
			s.Require(one.requires)
		}
	}
	s.adoption = adoption{settled: true}
}

// UnmarshalJSON reads a stored spec, which keeps the defaults that it was made with.
func (s *Spec) UnmarshalJSON(data []byte) error {
	type fields Spec
	s.adoption.settled = true
	return json.Unmarshal(data, (*fields)(s))
}

func (s Spec) normalized(how adoption, requires []Requirement) (Spec, error) {
	s.adoption, s.Requires = how, requires
	err := s.Normalize()
	return s, err
}

// minimal returns a normalized spec without the settings that Normalize would fill in again.
func (s Spec) minimal(how adoption) Spec {
	var requires []Requirement
	if how.settled {
		requires = s.Requires
	}
	least := s
	for _, one := range settings {
		if !one.isSet(&least) {
			continue
		}
		without := least
		one.in(&without).SetZero()
		again, err := without.normalized(how, requires)
		same := !slices.ContainsFunc(settings, func(one setting) bool { return one.differs(&s, &again) })
		if err == nil && same && len(again.Beyond(s.Requires)) == 0 {
			least = without
		}
	}
	return least
}

// kept is the adoption under which a stored spec stays as it is: it declines
// what the command that made it would take today.
func (s Spec) kept() adoption {
	today, _ := s.minimal(adoption{settled: true}).normalized(adoption{}, nil) // what it took before failing counts
	return adoption{declined: today.Beyond(s.Requires)}
}

// Like returns the normalized spec s as the stored pipeline reads it: with that
// pipeline's defaults and requirements.
func (s Spec) Like(stored Spec) Spec {
	if like, err := s.minimal(adoption{}).normalized(stored.kept(), stored.Requires); err == nil {
		return like
	}
	return s
}

// Edited returns the stored spec s after an edit, normalized. A default that
// follows from another setting, as the suffix does from the format, follows it again.
func (s Spec) Edited(edit func(*Spec) error) (Spec, error) {
	next := s.minimal(adoption{settled: true})
	if err := edit(&next); err != nil {
		return s, err
	}
	return next.normalized(s.kept(), s.Requires)
}
