package record

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/unicode/norm"
)

// The bounds on what a sample remembers.
const (
	sampleNames     = 4096
	sampleNameBytes = 256
	sampleDepth     = 8
)

// FieldSample finds the paths that none of some records has, which are most likely
// misspelt, and the nearest that they do have.
type FieldSample struct {
	scanner *Scanner
	found   []bool
	names   map[string]struct{}
	records int
	objects bool // some record is not a line of text
}

// NewFieldSample returns a sample of the given paths.
func NewFieldSample(paths ...string) (*FieldSample, error) {
	scanner, err := NewScanner(paths...)
	if err != nil {
		return nil, err
	}
	return &FieldSample{scanner: scanner, found: make([]bool, len(paths)), names: map[string]struct{}{}}, nil
}

// Add looks at one more record. One that cannot be read tells nothing.
func (s *FieldSample) Add(r *Record) {
	if s.scanner.Scan(r) != nil {
		return
	}
	s.records++
	for i, found := range s.found {
		s.found[i] = found || s.scanner.Value(i).Kind != Missing
	}
	if s.Complete() {
		return
	}
	s.objects = s.objects || !r.Text
	s.collect("", s.scanner.JSON(), sampleDepth)
	if r.Msg != nil && r.Msg.own(headerKind) == "" {
		for _, name := range slices.Sorted(maps.Keys(r.Msg.Header)) {
			s.remember("header:" + name)
		}
	}
}

// Complete reports whether every path has been seen.
func (s *FieldSample) Complete() bool { return !slices.Contains(s.found, false) }

func (s *FieldSample) collect(prefix string, object []byte, depth int) {
	for name, v := range Members(object) {
		path := prefix + string(name)
		if s.remember(path) && v.Kind == Object && depth > 1 {
			s.collect(path+".", v.Raw, depth-1)
		}
	}
}

func (s *FieldSample) remember(name string) bool {
	if len(name) > sampleNameBytes || len(s.names) >= sampleNames {
		return false
	}
	s.names[name] = struct{}{}
	return true
}

// Err names each path that no record had, not even as null. It is nil if no
// record could be read.
func (s *FieldSample) Err() error {
	if s.records == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(s.names))
	var problems []string
	for i, found := range s.found {
		if found {
			continue
		}
		problem := fmt.Sprintf("no `%s`; %s", s.scanner.Path(i), s.hint(&s.scanner.fields[i], names))
		if !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "\n"))
}

// Lacking reports whether records were read and none had path i.
func (s *FieldSample) Lacking(i int) bool { return s.records > 0 && !s.found[i] }

// Lacks says what the records have in place of path i, and whether that is spelt so much like it
// that the path is most likely a slip.
func (s *FieldSample) Lacks(i int) (problem string, slip bool) {
	f, names := &s.scanner.fields[i], slices.Sorted(maps.Keys(s.names))
	problem = fmt.Sprintf("no `%s`; %s", Printable(f.path), s.hint(f, names))
	near, ok := Nearest(f.name, names)
	return problem, ok && levenshtein.ComputeDistance(fold(f.name), fold(near)) <= 2
}

func (s *FieldSample) hint(f *field, names []string) string {
	const listed = 12
	switch {
	case f.origin == fromSubject:
		return "the records' subjects have too few tokens"
	case f.origin == fromAttribute && !slices.Contains(names, "specversion"):
		return "the records are not CloudEvents"
	case f.origin == fromBody && !s.objects:
		return "the records are lines of text, whose one field is `line`"
	case len(names) == 0:
		return "the records have no fields"
	}
	wanted := f.name
	if f.origin == fromHeader {
		wanted = f.path
	}
	if nearest, ok := Nearest(wanted, names); ok {
		return "the records have `" + Printable(nearest) + "`"
	}
	names = slices.Clone(names)
	slices.SortStableFunc(names, func(a, b string) int { return strings.Count(a, ".") - strings.Count(b, ".") })
	hint := "the records have `" + Printable(strings.Join(names[:min(len(names), listed)], "`, `")) + "`"
	if len(names) > listed {
		hint += fmt.Sprintf(" and %d more", len(names)-listed)
	}
	return hint
}

// Nearest returns the name that was most likely meant: the same but for case,
// accents and punctuation, the same at another depth, a few edits away, or one
// that starts or ends with it. Of equally near names the first wins.
func Nearest(wanted string, names []string) (nearest string, ok bool) {
	last := func(path string) string { return fold(path[strings.LastIndexByte(path, '.')+1:]) }
	want, wantLast := fold(wanted), last(wanted)
	edits := min((len(want)+2)/3, len(want)-1, 4)
	best := 0
	for _, name := range names {
		have := fold(name)
		distance := levenshtein.ComputeDistance(want, have)
		var score int
		switch {
		case distance == 0:
		case wantLast != "" && wantLast == last(name):
			score = 100 + distance
		case distance <= edits:
			score = 1000 * distance
		case len(want) >= 3 && (strings.HasPrefix(have, want) || strings.HasSuffix(have, want)):
			score = 10_000 + distance
		default:
			continue
		}
		if !ok || score < best {
			nearest, best, ok = name, score, true
		}
	}
	return nearest, ok
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, norm.NFD.String(name))
}
