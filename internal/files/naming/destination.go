package naming

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

// Destination is a parsed folder template. It is safe for concurrent use.
type Destination struct {
	folders [][]piece
	fields  []string
	timed   bool
	style   Style
}

// Style is how times and values are written. The zero Style is that of version 1.
type Style struct {
	// Zone is that of the time directives, if not UTC.
	Zone *time.Location
	// GuardNulls keeps a reader from taking the string "null" for a null, and from
	// passing over a folder whose name starts with one.
	GuardNulls bool
	// KeepEmpty gives the empty string another folder than null, where a name precedes it.
	KeepEmpty bool
}

// In returns the template with another style.
func (d Destination) In(style Style) *Destination {
	d.style = style
	return &d
}

func (d *Destination) zone() *time.Location { return cmp.Or(d.style.Zone, time.UTC) }

// piece is a part of a folder's name: a time directive, else literal text, else
// a field.
type piece struct {
	directive byte
	text      string
	field     int
}

// ParseDestination parses a template such as "country={geo.country}/dt=%Y-%m-%d".
// The empty template is the root.
func ParseDestination(template string) (*Destination, error) {
	d := &Destination{}
	err := d.parse(strings.TrimSuffix(template, "/"))
	if err == nil {
		err = d.check()
	}
	if err != nil {
		return nil, fmt.Errorf("--destination %q: %w", template, err)
	}
	return d, nil
}

func (d *Destination) parse(rest string) error {
	if rest == "" {
		return nil
	}
	var folder []piece
	for rest != "" {
		size := 1
		switch rest[0] {
		case '/':
			d.folders, folder = append(d.folders, folder), nil
		case '}':
			return errors.New("a } has no { before it")
		case '{':
			path, _, closed := strings.Cut(rest[1:], "}")
			if !closed || strings.Contains(path, "{") {
				return errors.New("a { is not closed; write a field as {name}")
			}
			folder, size = append(folder, piece{field: d.addField(strings.TrimSpace(path))}), len(path)+2
		case '%':
			size = min(2, len(rest))
			pieces, err := parseDirective(rest[:size])
			if err != nil {
				return err
			}
			folder, d.timed = append(folder, pieces...), d.timed || pieces[0].directive != 0
		default:
			if size = strings.IndexAny(rest, "/{}%"); size < 0 {
				size = len(rest)
			}
			folder = append(folder, piece{text: rest[:size]})
		}
		rest = rest[size:]
	}
	d.folders = append(d.folders, folder)
	return nil
}

func (d *Destination) addField(path string) int {
	if !slices.Contains(d.fields, path) {
		d.fields = append(d.fields, path)
	}
	return slices.Index(d.fields, path)
}

// check refuses a template that gives a bad path even with the simplest values.
func (d *Destination) check() error {
	if _, err := record.NewScanner(d.fields...); err != nil {
		return err
	}
	var sample []byte
	for i, folder := range d.folders {
		if i > 0 {
			sample = append(sample, '/')
		}
		for _, p := range folder {
			switch {
			case p.directive != 0:
				sample = appendTime(sample, p.directive, time.Time{})
			case p.text != "":
				sample = append(sample, p.text...)
			default:
				sample = append(sample, 'x')
			}
		}
	}
	return CheckDestination(string(sample))
}

// Fields returns the paths that the template uses, each once, in the order in
// which Append takes their values.
func (d *Destination) Fields() []string { return slices.Clone(d.fields) }

// Partition is a folder that readers take for a column, as they do "name={field}".
type Partition struct {
	Name  string
	Field string // if the value is that alone
}

// Partitions returns the folders that are named as Hive does.
func (d *Destination) Partitions() (partitions []Partition) {
	for _, folder := range d.folders {
		if name, rest, ok := strings.Cut(folder[0].text, "="); ok {
			p := Partition{Name: name}
			if rest == "" && len(folder) == 2 && folder[1].directive == 0 && folder[1].text == "" {
				p.Field = d.fields[folder[1].field]
			}
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// StartsWithField reports whether a field's value starts the name of any folder.
func (d *Destination) StartsWithField() bool {
	return slices.ContainsFunc(d.folders, func(folder []piece) bool { return folder[0].directive == 0 && folder[0].text == "" })
}

// UsesTime reports whether the template holds a time directive.
func (d *Destination) UsesTime() bool { return d.timed }

// Append appends a record's folder, with no slash at either end. An error is the
// reason for a dead letter, and comes with dst as it was.
func (d *Destination) Append(dst []byte, values []record.Value, t time.Time) ([]byte, error) {
	out, suspect := dst, false
	for i, folder := range d.folders {
		if i > 0 {
			out = append(out, '/')
		}
		start := len(out)
		for _, p := range folder {
			switch {
			case p.directive != 0:
				out = appendTime(out, p.directive, t.In(d.zone()))
			case p.text != "":
				out = append(out, p.text...)
			default:
				var err error
				if out, err = d.style.appendValue(out, values[p.field], len(out) == start); err != nil {
					return dst, fmt.Errorf("field `%s` cannot name a folder: %w", d.fields[p.field], err)
				}
			}
		}
		if len(out)-start > maxSegmentBytes {
			out = shorten(out, start)
		}
		// Text and a value may together spell what neither does alone.
		c := out[start]
		suspect = suspect || len(folder) > 1 && (c == '_' || c == '.' || c == ' ' || c >= utf8.RuneSelf)
	}
	if suspect || len(out)-len(dst) > MaxDestinationBytes {
		if err := CheckDestination(string(out[len(dst):])); err != nil {
			return dst, fmt.Errorf("no store can hold the destination: %w", err)
		}
	}
	return out, nil
}
