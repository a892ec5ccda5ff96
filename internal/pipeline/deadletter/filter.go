package deadletter

import (
	"slices"
	"strings"
)

// A Filter narrows letters down. Its zero value takes all.
type Filter struct {
	// Stage is Files, which has the finalizer's letters too, or Keyed.
	Stage string
	// Reason is text that the reason or the cause contains, in any case.
	Reason  string
	IDs     []string
	Pending bool
}

// Matches reports whether the filter takes a letter.
func (f *Filter) Matches(l *Letter) bool {
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(f.Reason)) }
	return (f.Stage == "" || (f.Stage == Keyed) == (l.Stage == Keyed)) &&
		(!f.Pending || l.Settled == "") &&
		(len(f.IDs) == 0 || slices.Contains(f.IDs, l.ID)) &&
		(f.Reason == "" || contains(l.Reason) || contains(l.Cause()))
}
