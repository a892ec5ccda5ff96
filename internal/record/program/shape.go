package program

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/record"
)

// The most that --unwrap and --explode make of one message. A stage may hold all of that at once.
const (
	maxFanOut      = 500_000
	maxFanOutBytes = 128 << 20
)

// Shaping is the steps between a message and the records that the stages get, in their order.
type Shaping struct {
	// Verbatim leaves a compressed body as it is, and OldPaths takes message:sequence and
	// message:time outside expressions for the names of members. The first release does both.
	Verbatim, OldPaths bool
	// Raw makes one record of each message, without reading its body.
	Raw             bool
	Unwrap, Explode string
	Where           string
	Set             []string // each is NAME=EXPRESSION
}

func (s *Shaping) reshapes() bool {
	return s.Raw || s.Unwrap != "" || s.Explode != "" || s.Where != "" || len(s.Set) > 0
}

// A shaper makes zero or more records of each one that came.
type shaper struct {
	raw             bool
	unwrap, explode *fork
	passes          []*pass
	lines           bool // as Program.lines
	editsLine       bool // every --set is of a text record's line
	editor          editor
	probe           record.Scanner // tells JSON from a line

	came      record.Record
	rewritten *record.Message // came's message, for JSON that was made here
	elements  int             // made of came so far
	out       record.Record
	// scanned says that the first pass's scanner, which is the program's too, holds out.
	scanned bool

	room, roomBytes int // what is left of the message's fan-out

	doc, value []byte // scratch
}

// A fork is --unwrap or --explode, and the element that it is at.
type fork struct {
	flag, path string
	scanner    *record.Scanner

	doc        []byte // the record that holds the array, or nil if the fork is not in one
	start, end int    // of the array
	element    []byte
	listed     bool // false for the one object that --unwrap may find in an array's place
	out        []byte
	made       record.Record
}

func newFork(flag, path string) (*fork, error) {
	if path == "" {
		return nil, nil
	}
	name, err := bodyPath(flag, path)
	if err != nil {
		return nil, err
	}
	scanner, err := record.NewScanner("field:" + name)
	return &fork{flag: flag, path: name, scanner: scanner}, err
}

func newShaper(c *Config, shared []string) (s *shaper, err error) {
	s = &shaper{raw: c.Raw, editsLine: len(c.Set) > 0}
	if s.unwrap, err = newFork("unwrap", c.Unwrap); err != nil {
		return nil, err
	}
	if s.explode, err = newFork("explode", c.Explode); err != nil {
		return nil, err
	}
	s.passes, err = compilePasses(c, shared)
	for _, p := range s.passes {
		s.editsLine = s.editsLine && !slices.ContainsFunc(p.sets, func(a assignment) bool { return a.name != "line" })
	}
	return s, err
}

// paths returns all that the shaper reads.
func (s *shaper) paths() (paths []string) {
	for _, f := range []*fork{s.unwrap, s.explode} {
		if f != nil {
			paths = append(paths, f.scanner.Path(0))
		}
	}
	for _, p := range s.passes {
		paths = append(paths, p.group.Paths()...)
	}
	return paths
}

func (s *shaper) startMessage() { s.rewritten, s.room, s.roomBytes = nil, maxFanOut, maxFanOutBytes }

// shape yields what becomes of a record: at least one, which may be filtered or rejected.
func (s *shaper) shape(r *record.Record, yield func(*record.Record) bool) bool {
	s.came, s.elements = *r, 0
	switch {
	case r.Rejected != "":
		return yield(r)
	case s.raw:
		s.doc = appendRaw(s.doc[:0], r.Msg, r.Data)
		*r = s.made(s.doc)
	case s.lines && !r.Text && s.probe.Scan(r) != nil:
		if line, err := asLine(r); err == nil {
			*r = line
		}
	}
	finish := func(r *record.Record) bool { return s.finish(r, yield) }
	explode := func(r *record.Record) bool { return s.explode.each(s, r, yield, finish) }
	return s.unwrap.each(s, r, yield, explode)
}

// made returns JSON that a step has made as a record.
func (s *shaper) made(doc []byte) record.Record {
	if s.rewritten == nil {
		s.rewritten = s.came.Msg.Structured()
	}
	return record.Record{Msg: s.rewritten, Index: s.came.Index, Data: doc, Origin: s}.Whole()
}

// emit yields one result of the record in hand.
func (s *shaper) emit(r *record.Record, skipped record.Skip, reason error, yield func(*record.Record) bool) bool {
	s.out = *r
	if s.out.Skipped = skipped; reason != nil {
		s.out.Rejected = reason.Error()
	}
	if s.unwrap.inside() || s.explode.inside() {
		s.elements++
		s.out.Element = s.elements
	}
	more := yield(&s.out)
	s.scanned = false
	return more
}

func (f *fork) inside() bool { return f != nil && f.doc != nil && f.listed }

// each gives next the records that the fork makes of r, or yields why there are none.
func (f *fork) each(s *shaper, r *record.Record, yield, next func(*record.Record) bool) bool {
	if f == nil {
		return next(r)
	}
	f.doc = nil
	doc, err := f.scanner.Open(r)
	if err != nil {
		return s.emit(r, 0, err, yield)
	}
	v, unwraps := f.scanner.Value(0), f == s.unwrap
	count, err := f.count(s, v, len(doc), unwraps)
	if err != nil {
		return s.emit(r, 0, fmt.Errorf("--%s: field `%s` %w", f.flag, f.path, err), yield)
	} else if count == 0 {
		return s.emit(r, record.Filtered, nil, yield)
	}
	f.doc, f.listed = doc, v.Kind == record.Array
	f.start, f.end, _ = f.scanner.Span(0)
	more := true
	take := func(element record.Value) bool {
		if f.element = element.Raw; unwraps {
			f.made = s.made(element.Raw)
		} else {
			f.out = append(append(append(f.out[:0], doc[:f.start]...), element.Raw...), doc[f.end:]...)
			f.made = s.made(f.out)
		}
		if unwraps && element.Kind != record.Object {
			more = s.emit(&f.made, 0, fmt.Errorf("--unwrap: an element of `%s` is %s, not an object", f.path, element.Kind), yield)
		} else {
			more = next(&f.made)
		}
		return more
	}
	if f.listed {
		record.Elements(v.Raw)(take)
	} else {
		take(v)
	}
	f.doc = nil
	return more
}

// count returns how many records v gives, and takes them from the message's allowance.
func (f *fork) count(s *shaper, v record.Value, docSize int, unwraps bool) (n int, err error) {
	switch {
	case unwraps && v.Kind == record.Object:
		return 1, nil
	case !unwraps && v.Absent():
		return 0, nil
	case v.Absent():
		return 0, fmt.Errorf("is %s", v.Kind)
	case v.Kind != record.Array:
		return 0, fmt.Errorf("is %s, not an array", v.Kind)
	}
	for range record.Elements(v.Raw) {
		n++
	}
	// Each element's dead letter, if not its record, holds all that is around the array.
	around := docSize - len(v.Raw)
	if u := s.unwrap; !unwraps && u != nil {
		around += len(u.doc) - (u.end - u.start)
	}
	added := max(n-1, 0)
	if added > s.room || added*around > s.roomBytes {
		return 0, fmt.Errorf("has %d elements, and one message may give at most %d records and %d MiB", n, maxFanOut, maxFanOutBytes>>20)
	}
	s.room, s.roomBytes = s.room-added, s.roomBytes-added*around
	return n, nil
}

// finish runs --where and --set.
func (s *shaper) finish(r *record.Record, yield func(*record.Record) bool) bool {
	text, msg := r.Text, r.Msg
	for _, p := range s.passes {
		doc, keep, err := p.run(s, r)
		if err != nil {
			return s.emit(r, 0, err, yield)
		} else if !keep {
			return s.emit(r, record.Filtered, nil, yield)
		} else if doc != nil {
			*r = s.made(doc)
		}
	}
	if text && s.editsLine && s.value[0] == '"' {
		if line := (record.Value{Kind: record.String, Raw: s.value}).Text(nil); !bytes.ContainsAny(line, "\r\n") {
			*r = s.made(line)
			r.Text = true
		}
	} else if len(s.passes) == 1 && r.Msg == msg {
		p := s.passes[0]
		s.scanned = len(p.sets) == 0 || p.added > 0 && p.scanner.Extend(r.Data, p.added)
	}
	return s.emit(r, 0, nil, yield)
}

// Source returns the record that came, with only the current element in each array.
func (s *shaper) Source() record.Record {
	if !s.unwrap.inside() && !s.explode.inside() {
		return s.came
	}
	var doc []byte
	for _, f := range []*fork{s.explode, s.unwrap} {
		if f == nil || f.doc == nil {
			continue
		}
		if doc == nil {
			doc = f.element
		}
		if f.listed {
			doc = slices.Concat([]byte("["), doc, []byte("]"))
		}
		doc = slices.Concat(f.doc[:f.start], doc, f.doc[f.end:])
	}
	source := s.made(doc)
	source.Origin = nil
	return source
}
