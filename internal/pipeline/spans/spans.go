// Package spans is the short form of a list of key groups, for a message that the
// whole list would not fit.
package spans

// Span is the groups from its first to its second number, both included.
type Span [2]int

// Of returns the spans of an ascending list.
func Of(groups []int) (spans []Span) {
	for _, g := range groups {
		if n := len(spans); n > 0 && spans[n-1][1] == g-1 {
			spans[n-1][1] = g
		} else {
			spans = append(spans, Span{g, g})
		}
	}
	return spans
}

// Append adds the spans' groups to a list. A damaged span can add only one that is
// out of range, and no more than there are.
func Append(groups []int, spans []Span, keyGroups int) []int {
	for _, s := range spans {
		for g := s[0]; g <= s[1] && len(groups) <= keyGroups; g++ {
			groups = append(groups, g)
		}
	}
	return groups
}
