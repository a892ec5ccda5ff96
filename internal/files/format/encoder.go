package format

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/files/format/columnar"
	"github.com/millrace/millrace/internal/record"
)

// Encoder turns records into rows. It is not safe for concurrent use.
type Encoder struct {
	format  *Format
	scanner *record.Scanner
	times   timeReader
	slots   []slot
	members map[string]*slot // the top-level fields that have a column

	rows      bool // there have been some
	rowValues int  // in the lists and maps of the current row
	partial   bool // the current column has no place for a member of its value

	text, cell, extra []byte // scratch
}

// slot is a column, or a field below one, with what an Encoder needs to fill it.
type slot struct {
	Column
	style     string // the name by which a pack gives the style of its numbers
	eventTime bool   // --time-format describes it
	flat      bool   // only a top-level field can fill it
	partial   bool   // it holds only a part of its field in the current row
	filled    bool   // some record has had a value for it
	source    int    // in a struct, the place of its value

	day      [dayBytes]byte // how the last time began, if it was of the usual spelling
	midnight int64          // of that day, in microseconds

	below   []slot
	leaves  int
	index   map[string]int // the source of each member of a struct
	values  []record.Value
	entries []entry
}

func newSlot(c Column, style string) slot {
	s := slot{Column: c, style: style, leaves: countLeaves(c.Fields), index: map[string]int{}, values: make([]record.Value, len(c.Fields))}
	for i, field := range c.Fields {
		if _, shared := s.index[field.Path()]; !shared {
			s.index[field.Path()] = i
		}
		s.below = append(s.below, newSlot(field, style))
		s.below[i].source = s.index[field.Path()]
	}
	return s
}

// Fields returns the paths that an Encoder reads.
func (f *Format) Fields() (paths []string) {
	for _, c := range f.columns {
		paths = append(paths, c.Path())
	}
	if len(paths) > 0 {
		paths = append(paths, "ce:specversion") // for extraFields
	}
	return paths
}

// NewEncoder returns an Encoder of the scanner's current record. The scanner's
// first paths must be [Format.Fields].
func (f *Format) NewEncoder(times Times, scanner *record.Scanner) (*Encoder, error) {
	reader, err := newTimeReader(times)
	e := &Encoder{format: f, scanner: scanner, times: reader, slots: make([]slot, len(f.columns)), members: map[string]*slot{}}
	for i, c := range f.columns {
		name, ok := record.MemberName(c.Path())
		s := &e.slots[i]
		*s = newSlot(c, name)
		s.eventTime = times.Field == "" || times.Field == c.Path()
		if ok && e.members[name] == nil {
			e.members[name], s.flat = s, name == c.Path() && !strings.Contains(name, ".")
		}
	}
	return e, err
}

// Append appends the current record's row. An error names the field that does
// not fit, is the reason for a dead letter, and comes with dst as it was.
func (e *Encoder) Append(dst []byte) ([]byte, error) {
	switch {
	case e.format.name == Text && e.scanner.Line() != nil:
		return append(append(dst, e.scanner.Line()...), '\n'), nil
	case !HasColumns(e.format.name):
		return append(append(dst, e.scanner.JSON()...), '\n'), nil
	}
	row, csv := dst, e.format.name == CSV
	covered := len("{") // how long the record is, if it is compact and the columns hold all of it
	e.rowValues = 0
	for i := range e.slots {
		s, v := &e.slots[i], e.scanner.Value(i)
		s.filled = s.filled || !v.Absent()
		var err error
		if e.partial = false; csv {
			row, err = e.appendCSV(row, s, v)
			row = append(row, ',')
		} else if s.Type == String && v.Kind == record.String && len(v.Raw) < 0x80 && bytes.IndexByte(v.Raw, '\\') < 0 {
			row = append(append(row, byte(len(v.Raw)-1)), v.Raw[1:len(v.Raw)-1]...) // the commonest cell of all
		} else {
			row, err = e.appendParquet(row, s, v)
		}
		if err != nil {
			return dst, fmt.Errorf("field `%s` does not fit its %s column: %w", s.Path(), s.Type, err)
		}
		if s.partial = e.partial; s.flat && !s.partial && v.Kind != record.Missing {
			covered += len(s.style) + len(`"":,`) + len(v.Raw)
		}
	}
	e.rows = true
	switch extra := e.extraFields(covered); {
	case csv && extra == nil:
		return append(row, '\n'), nil
	case csv:
		return append(appendCSVText(row, extra, false), '\n'), nil
	case extra == nil:
		return append(row, columnar.Absent), nil
	default:
		return columnar.AppendCell(row, extra), nil
	}
}

// Filled returns the columns for which a record has had a value. ExtraColumn is
// among them from the first row on, and before that there are none.
func (e *Encoder) Filled() (names []string) {
	if !e.rows {
		return nil
	}
	for i := range e.slots {
		if e.slots[i].filled {
			names = append(names, e.slots[i].Name)
		}
	}
	return append(names, ExtraColumn)
}

// extraFields returns the members that no column holds whole as an object, or nil.
func (e *Encoder) extraFields(covered int) []byte {
	doc := e.scanner.JSON()
	if len(e.format.columns) == 0 {
		return doc // even {}, or a CSV row would be a blank line
	}
	// The lengths spare most records a second pass. A CloudEvent's columns can
	// come from inside its data, so there the sum proves nothing.
	if covered == len(doc) && e.scanner.Value(len(e.format.columns)).Kind == record.Missing {
		return nil
	}
	extra, before := e.extra[:0], byte('{')
	for name, v := range record.Members(doc) {
		if s := e.members[string(name)]; s == nil || s.partial {
			extra = append(append(appendName(append(extra, before), name), ':'), v.Raw...)
			before = ','
		}
	}
	if len(extra) == 0 {
		return nil
	}
	e.extra = append(extra, '}')
	return e.extra
}

// appendName writes a name as a JSON string. Every control character is a \u escape, since
// files and stored column lists must have the same bytes from every build.
func appendName[T string | []byte](dst []byte, name T) []byte {
	dst = append(dst, '"')
	for i := range len(name) {
		switch c := name[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
