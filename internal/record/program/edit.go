package program

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// An editor rewrites JSON along paths. Unlike a scanner, which finds the one value that a path
// means, it takes every one that the path can mean: each reading of its dots, each member of a
// repeated name, and each element of an array that the path does not number. So nothing that was to
// be dropped or replaced is left behind.
type editor struct {
	// These are stacks, of which each level of the record uses the top.
	paths []string
	picks []pick
}

// A pick is a member that some path selects, in whole or in part.
type pick struct {
	rank  int // of the first such path
	name  []byte
	value record.Value
}

// under returns what follows a member's name in a path that starts with it.
func under(path string, name []byte) (rest string, whole, ok bool) {
	if len(path) < len(name) || path[:len(name)] != string(name) {
		return "", false, false
	}
	rest, ok = strings.CutPrefix(path[len(name):], ".")
	return rest, len(path) == len(name), ok || len(path) == len(name)
}

// inMember pushes what is left of the paths inside a member, unless one names all of it.
func (e *editor) inMember(paths []string, name []byte) (rest []string, whole bool) {
	top := len(e.paths)
	for _, path := range paths {
		if inside, whole, ok := under(path, name); whole {
			return nil, true
		} else if ok {
			e.paths = append(e.paths, inside)
		}
	}
	return e.paths[top:], false
}

// inElement is inMember for element n of an array.
func (e *editor) inElement(paths []string, n int) (rest []string, whole bool) {
	var room [20]byte
	top := len(e.paths)
	if _, whole := e.inMember(paths, strconv.AppendInt(room[:0], int64(n), 10)); whole {
		return nil, true
	}
	for _, path := range paths {
		if first, _, _ := strings.Cut(path, "."); strings.Trim(first, "0123456789") != "" {
			e.paths = append(e.paths, path)
		}
	}
	return e.paths[top:], false
}

func comma(dst []byte, start int) []byte {
	if len(dst) > start {
		return append(dst, ',')
	}
	return dst
}

func appendName(dst, name []byte) []byte { return append(record.AppendString(dst, name), ':') }

// replace appends v with the values at the paths replaced or, if with is nil, left out.
func (e *editor) replace(dst []byte, v record.Value, paths []string, with []byte) []byte {
	if len(paths) == 0 || v.Kind != record.Object && v.Kind != record.Array {
		return append(dst, v.Raw...)
	}
	dst = append(dst, v.Raw[0])
	start, top, n := len(dst), len(e.paths), 0
	for name, member := range record.Members(v.Raw) {
		if rest, whole := e.inMember(paths, name); !whole {
			dst = e.replace(appendName(comma(dst, start), name), member, rest, with)
		} else if with != nil {
			dst = append(appendName(comma(dst, start), name), with...)
		}
		e.paths = e.paths[:top]
	}
	for element := range record.Elements(v.Raw) {
		if rest, whole := e.inElement(paths, n); !whole {
			dst = e.replace(comma(dst, start), element, rest, with)
		} else if with != nil {
			dst = append(comma(dst, start), with...)
		}
		e.paths, n = e.paths[:top], n+1
	}
	return append(dst, v.Raw[len(v.Raw)-1])
}

// keep appends what the paths reach of an object, in their order, and reports whether that is
// anything. It looks among the members of more, if there is one, for a name that the object lacks.
func (e *editor) keep(dst, object, more []byte, paths []string) (_ []byte, found bool) {
	bottom := len(e.picks)
	for _, from := range [][]byte{object, more} {
		own := len(e.picks)
		for name, member := range record.Members(from) {
			rank := slices.IndexFunc(paths, func(path string) bool {
				_, _, ok := under(path, name)
				return ok
			})
			if rank >= 0 && !slices.ContainsFunc(e.picks[bottom:own], func(p pick) bool { return string(p.name) == string(name) }) {
				e.picks = append(e.picks, pick{rank, name, member})
			}
		}
	}
	picks := e.picks[bottom:]
	slices.SortStableFunc(picks, func(a, b pick) int { return cmp.Compare(a.rank, b.rank) })
	dst = append(dst, '{')
	start, top := len(dst), len(e.paths)
	for _, p := range picks {
		rest, whole := e.inMember(paths, p.name)
		if out, found := e.keepOf(appendName(comma(dst, start), p.name), p.value, rest, whole); found {
			dst = out
		}
		e.paths = e.paths[:top]
	}
	e.picks = e.picks[:bottom]
	return append(dst, '}'), len(dst) > start
}

func (e *editor) keepOf(dst []byte, v record.Value, paths []string, whole bool) (_ []byte, found bool) {
	switch {
	case whole:
		return append(dst, v.Raw...), true
	case len(paths) == 0:
		return dst, false
	case v.Kind == record.Object:
		return e.keep(dst, v.Raw, nil, paths)
	}
	dst = append(dst, '[')
	start, top, n := len(dst), len(e.paths), 0
	for element := range record.Elements(v.Raw) {
		rest, whole := e.inElement(paths, n)
		if out, found := e.keepOf(comma(dst, start), element, rest, whole); found {
			dst = out
		}
		e.paths, n = e.paths[:top], n+1
	}
	return append(dst, ']'), len(dst) > start
}

// A trimmer is --select and --drop, in that order.
type trimmer struct {
	editor
	selected, dropped []string
	kept, out         []byte
}

func newTrimmer(selected, dropped []string) (*trimmer, error) {
	t := &trimmer{}
	for i, path := range slices.Concat(selected, dropped) {
		flag, list := "select", &t.selected
		if i >= len(selected) {
			flag, list = "drop", &t.dropped
		}
		name, err := bodyPath(flag, path)
		if err != nil {
			return nil, err
		}
		*list = append(*list, name)
	}
	return t, nil
}

// trim returns what is to be written of a record.
func (t *trimmer) trim(doc []byte, cloudEvent bool) []byte {
	var data []byte
	dropped := t.dropped
	if cloudEvent {
		// A name that is no attribute's is looked for in the data.
		t.paths = append(t.paths[:0], t.dropped...)
		for _, path := range t.dropped {
			attribute := false
			for name := range record.Members(doc) {
				_, _, ok := under(path, name)
				attribute = attribute || ok
			}
			if !attribute {
				t.paths = append(t.paths, "data."+path)
			}
		}
		dropped = t.paths
		for name, member := range record.Members(doc) {
			if string(name) == "data" {
				data = member.Raw
			}
		}
	}
	if len(t.selected) > 0 {
		t.kept, _ = t.keep(t.kept[:0], doc, data, t.selected)
		doc = t.kept
	}
	if len(dropped) > 0 {
		t.out = t.replace(t.out[:0], record.Value{Kind: record.Object, Raw: doc}, dropped, nil)
		doc = t.out
	}
	return doc
}
