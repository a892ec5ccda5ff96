package streams

import (
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"
)

// keepsFiltersApart is the first server on which the purge of one subject does not move
// a consumer with several filters past the messages of its other subjects.
const keepsFiltersApart = "v2.14.7"

// skipsOnPurge reports whether a consumer has several filters, and is on an older server than that.
func skipsOnPurge(made *jetstream.ConsumerInfo) bool {
	return len(made.Config.FilterSubjects) > 1 && semver.Compare("v"+made.Config.Metadata["_nats.ver"], keepsFiltersApart) < 0
}

// cover returns one narrow filter that takes all that these do.
func cover(filters []string) string {
	common := strings.Split(filters[0], ".")
	for _, filter := range filters[1:] {
		tokens := strings.Split(filter, ".")
		for i := range common {
			if common[i] == ">" || tokens[i] == ">" || (i == len(common)-1) != (i == len(tokens)-1) {
				common = append(common[:i], ">")
				break
			}
			if common[i] != tokens[i] {
				common[i] = "*"
			}
		}
	}
	return strings.Join(common, ".")
}

// A sieve holds filters by their last tokens, so that a subject is held against few of them.
type sieve map[string][]string

func newSieve(filters []string) sieve {
	s := sieve{}
	for _, filter := range filters {
		s[lastToken(filter)] = append(s[lastToken(filter)], filter)
	}
	return s
}

// sift removes the messages that no filter takes. A nil sieve removes none.
func (s sieve) sift(messages []Message) []Message {
	if s == nil {
		return messages
	}
	return slices.DeleteFunc(messages, func(m Message) bool {
		takes := func(filter string) bool { return matches(filter, m.Subject) }
		return !slices.ContainsFunc(s[lastToken(m.Subject)], takes) && !slices.ContainsFunc(s["*"], takes) && !slices.ContainsFunc(s[">"], takes)
	})
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// Widen returns filters that one consumer can take. If there are too many, those
// that differ only in their last token become one, which lets more through.
func (s *Stream) Widen(filters []string) []string {
	size := 0
	for _, filter := range filters {
		size += len(filter) + len(`"",`)
	}
	if size <= s.MaxData() {
		return filters
	}
	wide := make([]string, len(filters))
	for i, filter := range filters {
		wide[i] = filter[:strings.LastIndexByte(filter, '.')+1] + "*"
	}
	slices.Sort(wide)
	return slices.Compact(wide)
}

// matches reports whether a subject falls under a filter with wildcards.
func matches(filter, subject string) bool {
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, ".")
		token, rest, goesOn := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != "*" && want != token:
			return false
		case !filterGoesOn || !goesOn:
			return filterGoesOn == goesOn
		}
		filter, subject = filterRest, rest
	}
}
