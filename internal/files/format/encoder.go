package format

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// Times says how to read timestamp columns: --time, --time-format and --timezone.
type Times struct{ Field, Format, Zone string }

// Encoder turns records into rows. It also looks up its caller's fields, so
// that each record is parsed once. It is not safe for concurrent use.
type Encoder struct {
	format  *Format
	scanner *record.Scanner
	first   int  // the scanner's index of the first column
	anyText bool // a body that is not JSON is a line of text
	line    []byte

	members map[string]bool // the top-level fields that have a column
	flat    []bool          // by column: only a top-level field can fill it
	times   [][]*record.TimeParser

	text, cell, extra []byte // scratch
}

// NewEncoder returns an Encoder whose Value takes an index into fields.
func (f *Format) NewEncoder(times Times, fields ...string) (*Encoder, error) {
	e := &Encoder{format: f, first: len(fields), members: map[string]bool{}}
	// Were a JSON field needed, a broken record would pass as text without it.
	e.anyText = f.name == Text && !slices.ContainsFunc(fields, func(path string) bool {
		name, ok := memberName(path)
		return ok && name != "line"
	})
	given, err := record.NewTimeParser(times.Format, times.Zone)
	if err != nil {
		return nil, err
	}
	usual, err := record.NewTimeParser("", times.Zone)
	if err != nil {
		return nil, err
	}
	paths := slices.Clone(fields)
	for _, c := range f.columns {
		paths = append(paths, c.Name)
		name, ok := memberName(c.Name)
		if ok {
			e.members[name] = true
		}
		e.flat = append(e.flat, ok && name == c.Name && !strings.Contains(name, "."))
		// --time-format describes the --time field, so for another column it comes second.
		if times.Field == "" || times.Field == c.Name {
			e.times = append(e.times, []*record.TimeParser{given, usual})
		} else {
			e.times = append(e.times, []*record.TimeParser{usual, given})
		}
	}
	if len(f.columns) > 0 {
		paths = append(paths, "ce:specversion") // for extraFields
	}
	if e.scanner, err = record.NewScanner(paths...); err != nil {
		return nil, err
	}
	return e, nil
}

// memberName returns the top-level member that a path can name.
func memberName(path string) (name string, ok bool) {
	switch prefix, rest, found := strings.Cut(path, ":"); {
	case found && prefix == "field":
		return rest, true
	case found && (prefix == "subject" || prefix == "header" || prefix == "ce"):
		return "", false
	}
	return path, true
}

// Scan makes r the current record. An error is the reason for its dead letter.
func (e *Encoder) Scan(r *record.Record) error {
	e.line = nil
	err := e.scanner.Scan(r)
	if err == nil && r.Text {
		e.line = r.Data
	}
	if err == nil || !e.anyText || r.Text || r.Rejected != "" {
		return err
	}
	text := record.Record{Msg: r.Msg, Index: r.Index, Data: bytes.TrimRight(r.Data, "\r\n"), Text: true}
	if bytes.IndexByte(text.Data, '\n') >= 0 {
		return errors.New("the record is neither a JSON object nor one line of text")
	}
	e.line = text.Data
	return e.scanner.Scan(&text)
}

// Value returns one of the fields given to NewEncoder, from the current record.
func (e *Encoder) Value(i int) record.Value { return e.scanner.Value(i) }

// Append appends the current record's row. An error names the field that does
// not fit, is the reason for a dead letter, and comes with dst as it was.
func (e *Encoder) Append(dst []byte) ([]byte, error) {
	switch {
	case e.format.name == Text && e.line != nil:
		return append(append(dst, e.line...), '\n'), nil
	case !HasColumns(e.format.name):
		return append(append(dst, e.scanner.JSON()...), '\n'), nil
	}
	row, csv := dst, e.format.name == CSV
	covered := len("{") // how long the record is, if it is compact and the columns hold all of it
	for i := range e.format.columns {
		v := e.scanner.Value(e.first + i)
		if e.flat[i] && v.Kind != record.Missing {
			covered += len(e.format.columns[i].Name) + len(`"":,`) + len(v.Raw)
		}
		var err error
		if csv {
			row, err = e.appendCSV(row, i, v)
			row = append(row, ',')
		} else {
			row, err = e.appendParquet(row, i, v)
		}
		if err != nil {
			c := e.format.columns[i]
			return dst, fmt.Errorf("field `%s` does not fit its %s column: %w", c.Name, c.Type, err)
		}
	}
	switch extra := e.extraFields(covered); {
	case csv && extra == nil:
		return append(row, '\n'), nil
	case csv:
		return append(appendCSVText(row, extra, false), '\n'), nil
	case extra == nil:
		return append(row, 0), nil
	default:
		return appendCell(row, extra), nil
	}
}

// extraFields returns the members that have no column as an object, or nil.
func (e *Encoder) extraFields(covered int) []byte {
	doc := e.scanner.JSON()
	if len(e.format.columns) == 0 {
		return doc // even {}, or a CSV row would be a blank line
	}
	// The lengths spare most records a second pass. A CloudEvent's columns can
	// come from inside its data, so there the sum proves nothing.
	if covered == len(doc) && e.scanner.Value(e.first+len(e.format.columns)).Kind == record.Missing {
		return nil
	}
	extra, before := e.extra[:0], byte('{')
	for name, v := range record.Members(doc) {
		if !e.members[string(name)] {
			extra = append(append(appendJSONString(append(extra, before), name), ':'), v.Raw...)
			before = ','
		}
	}
	if len(extra) == 0 {
		return nil
	}
	e.extra = append(extra, '}')
	return e.extra
}
