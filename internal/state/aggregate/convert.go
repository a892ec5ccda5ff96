package aggregate

import "slices"

// Origins gives, for each aggregate, the place in an earlier list of the one that keeps the same
// values, whatever its name or rank, or -1 if there is none.
func (l *List) Origins(old *List) []int {
	origins := make([]int, len(l.terms))
	for i, t := range l.terms {
		keepsSame := func(o term) bool {
			return o.function == t.function && (t.function == countRecords || old.fields[o.field] == l.fields[t.field])
		}
		// Two that keep the same may have been mended apart, so a namesake comes first.
		if origins[i] = slices.IndexFunc(old.terms, func(o term) bool { return keepsSame(o) && o.label == t.label }); origins[i] < 0 {
			origins[i] = slices.IndexFunc(old.terms, keepsSame)
		}
	}
	return origins
}

// Converter returns a function that makes a state of an earlier list into one of this. An aggregate
// with no origin starts empty. The result is good until the next call.
func (l *List) Converter(old *List) func(state []byte) ([]byte, error) {
	origins := l.Origins(old)
	same := len(origins) == len(old.terms)
	for i, origin := range origins {
		same = same && origin == i
	}
	if same {
		return func(state []byte) ([]byte, error) { return state, nil }
	}
	var had []total
	var out []byte
	totals := make([]total, len(origins))
	return func(state []byte) (_ []byte, err error) {
		if had, err = old.totals(had[:0], [][]byte{state}); err != nil {
			return nil, err
		}
		for i, origin := range origins {
			if origin >= 0 {
				totals[i] = had[origin]
			}
		}
		out = l.appendState(out[:0], totals)
		return out, nil
	}
}
