package spec

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
)

// firstSettings are those of version 1, in the order in which its fingerprints
// take them. Every build has them. The list never changes.
var firstSettings = []string{
	"name", "stream", "subjects", "from", "allow-gaps", "external",
	"to", "destination", "prefix", "shard-template", "suffix", "shards", "file-size", "skip-if-empty",
	"format", "compression", "columns", "keep-formulas", "time", "time-format", "timezone", "window", "lateness",
	"key", "key-type", "aggregate", "handler", "key-groups", "partitioner", "skip-shuffle", "on-misaligned", "max-dropped",
	"bundle-size", "bundle-interval", "commit-interval", "output-retention", "replicas",
}

// Difference is a setting on which two specs disagree, with its values as flags spell them.
type Difference struct {
	Name string `json:"name"`
	Was  string `json:"was"`
	Now  string `json:"now"`
	// Added and Removed say that the setting has no value on one side.
	Added   bool `json:"added,omitempty"`
	Removed bool `json:"removed,omitempty"`
}

func (d Difference) String() string { return fmt.Sprintf("--%s is %q, not %q", d.Name, d.Was, d.Now) }

// Diff lists the settings whose values differ between a stored spec and a given
// one. What the given one leaves to a default is read as the stored one would read it.
func Diff(stored, given Spec) []Difference {
	if stored.adoption.settled && given.adoption.settled && !slices.Equal(stored.Requires, given.Requires) {
		given = given.Like(stored)
	}
	var found []Difference
	was, now := stored.Flags(), given.Flags()
	for _, one := range settings {
		if one.differs(&stored, &given) {
			found = append(found, Difference{one.name, was.Lookup(one.name).Value.String(), now.Lookup(one.name).Value.String(), !one.isSet(&stored), !one.isSet(&given)})
		}
	}
	if stored.Batch != given.Batch {
		found = append(found, Difference{Name: "follow", Was: fmt.Sprint(!stored.Batch), Now: fmt.Sprint(!given.Batch)})
	}
	return found
}

// Fingerprint stands for the settings that decide what a target holds, wherever
// that target is and whatever the pipeline is called.
func (s *Spec) Fingerprint() string {
	var later []string
	for _, one := range settings {
		if !slices.Contains(firstSettings, one.name) {
			later = append(later, one.name)
		}
	}
	slices.Sort(later)
	sum, flags := sha256.New(), s.Flags()
	for _, name := range slices.Concat(firstSettings, later) {
		decides := name == "file-size" || !Tunable(name) && !slices.Contains([]string{"name", "to", "replicas"}, name)
		if decides && s.IsSet(name) {
			fmt.Fprintf(sum, "%s=%q\n", name, flags.Lookup(name).Value)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// HasFingerprint reports whether the command that gave s wrote this fingerprint,
// in this build or in one that lacked some of its defaults.
func (s *Spec) HasFingerprint(fingerprint string) bool {
	if s.Fingerprint() == fingerprint {
		return true
	}
	given, choices := s.minimal(adoption{}), [][]Requirement{nil}
	for _, r := range s.Requires {
		if slices.Contains(features, r) {
			for _, declined := range choices {
				choices = append(choices, append(slices.Clone(declined), r))
			}
		}
	}
	return slices.ContainsFunc(choices[1:], func(declined []Requirement) bool {
		older, err := given.normalized(adoption{declined: declined}, nil)
		return err == nil && older.Fingerprint() == fingerprint
	})
}

// AsReleased returns the normalized spec s as the first release would have stored it.
func (s Spec) AsReleased() (Spec, error) {
	return s.minimal(adoption{}).normalized(adoption{declined: features}, nil)
}
