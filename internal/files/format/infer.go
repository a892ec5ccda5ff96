package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

const (
	// maxColumnName is the longest name of an inferred column, in bytes. A field
	// with a longer name stays among the extra fields.
	maxColumnName = 128
	// inferRecords is how many records columns are inferred from.
	inferRecords = 10_000
	// maxStructFields is how many names objects may have before they are taken for a map.
	maxStructFields = 200
	// maxShapes bounds what inference remembers of nested fields.
	maxShapes = 100_000
)

// Inference finds columns for records. The zero Inference has seen none, and
// goes by the rules of version 1.
type Inference struct {
	// Version is that of the files.
	Version int
	// Nested gives objects and arrays types of their own, in place of JSON.
	Nested bool
	// Cells, if set, types the strings at the top level by what they spell.
	Cells *Cells

	records, shapes int
	root            shape
}

// shape is what the values of one field have been.
type shape struct {
	seen
	names   []string // of its objects' members, in order of first appearance
	members map[string]*shape
	values  *shape // in place of members, once they are too many
	element *shape
}

// Add takes a record as a valid JSON object.
func (in *Inference) Add(object []byte) {
	in.records++
	for name, v := range record.Members(object) {
		s := in.root.members[string(name)]
		if s == nil && len(in.root.names) < 2*MaxColumns && len(name) <= maxColumnName {
			s = in.root.member(string(name))
		}
		switch {
		case s == nil:
		case v.Kind != record.String || in.Cells == nil:
			in.add(s, v, 1)
		case s.kinds&kindText == 0:
			s.merge(in.Cells.read(string(name), v))
		}
	}
}

func (in *Inference) add(s *shape, v record.Value, depth int) {
	s.merge(seenOf(v))
	switch {
	case !in.Nested || depth > maxDepth:
	case v.Kind == record.Array:
		for element := range record.Elements(v.Raw) {
			in.add(made(&s.element), element, depth+1)
		}
	case v.Kind == record.Object:
		for name, member := range record.Members(v.Raw) {
			if s.values == nil && s.members[string(name)] == nil {
				if len(s.names) == maxStructFields || len(name) == 0 || len(name) > maxColumnName || in.shapes == maxShapes {
					s.collapse()
				} else {
					in.shapes++
				}
			}
			in.add(s.member(string(name)), member, depth+1)
		}
	}
}

func made(s **shape) *shape {
	if *s == nil {
		*s = new(shape)
	}
	return *s
}

func (s *shape) member(name string) *shape {
	if s.values != nil {
		return s.values
	}
	if s.members == nil {
		s.members = map[string]*shape{}
	}
	if s.members[name] == nil {
		s.names, s.members[name] = append(s.names, name), new(shape)
	}
	return s.members[name]
}

// collapse makes a map of a struct.
func (s *shape) collapse() {
	made(&s.values)
	for _, name := range s.names {
		s.values.absorb(s.members[name])
	}
	s.names, s.members = nil, nil
}

func (s *shape) absorb(other *shape) {
	s.merge(other.seen)
	if other.element != nil {
		made(&s.element).absorb(other.element)
	}
	for _, name := range other.names {
		s.member(name).absorb(other.members[name])
	}
	if other.values != nil || len(s.names) > maxStructFields {
		if s.collapse(); other.values != nil {
			s.values.absorb(other.values)
		}
	}
}

// Enough reports whether as many records have been added as inference should see.
func (in *Inference) Enough() bool { return in.records >= inferRecords }

// Records returns how many records have been added.
func (in *Inference) Records() int { return in.records }

// Columns returns the columns for the named format as ParseColumns reads them,
// and never the empty string. CSV has no types to gain, so its columns are
// strings, which every later value fits.
func (in *Inference) Columns(format string) string {
	return JoinColumns(in.after(nil, format, in.root.names))
}

// Grow returns s with a column for each top-level field that has had a value and
// has none, and whether there was one. The new columns come before ExtraColumn.
func (s Schema) Grow(in *Inference, format string) (Schema, bool) {
	have, filled := s.Listed(), map[string]bool{}
	for _, c := range have {
		if name, ok := record.MemberName(c.Path()); ok {
			filled[name] = true
		}
	}
	columns := in.after(have, format, slices.DeleteFunc(slices.Clone(in.root.names), func(name string) bool {
		return filled[name] || in.root.members[name].kinds == 0
	}))
	return s.Revise(columns), len(columns) > len(have)
}

// after appends the columns of some top-level fields, as far as the limits allow.
func (in *Inference) after(columns []Column, format string, fields []string) []Column {
	leaves := countLeaves(columns)
	for _, c := range NameColumns(columns, fields) {
		if c.Field != "" && in.Version < Version2 || len(columns) == MaxColumns || leaves == maxLeaves {
			continue
		}
		if name, _ := record.MemberName(c.Path()); format != CSV {
			in.setType(&c, in.root.members[name])
		}
		if c.Fields != nil && leaves+countLeaves(c.Fields) > maxLeaves-MaxColumns {
			c.Type, c.Fields = JSON, nil
		}
		columns, leaves = append(columns, c), leaves+max(1, countLeaves(c.Fields))
	}
	return columns
}

// setType gives c the narrowest type that holds all the values seen.
func (in *Inference) setType(c *Column, s *shape) {
	typed := s.column(in.Version)
	below := func(s *shape) (c Column) {
		in.setType(&c, s)
		return c
	}
	switch {
	case s.kinds == kindArray && s.element != nil:
		typed = listOf(below(s.element))
	case s.kinds == kindObject && s.values != nil:
		typed = mapOf(below(s.values))
	case s.kinds == kindObject && len(s.names) > 0:
		typed = Column{Type: Struct, Fields: nameFields(map[string]bool{}, s.names)}
		for i, name := range s.names {
			in.setType(&typed.Fields[i], s.members[name])
		}
	}
	typed.Name, typed.Field = c.Name, c.Field
	*c = typed
}

// NameColumns returns string columns for the members of a record, to go after
// others. A name that a query engine would take for another's gets a number, and
// one that reads as a path to something else gets "field:" in its path.
func NameColumns(others []Column, members []string) []Column {
	taken := map[string]bool{ExtraColumn: true}
	for _, c := range others {
		taken[strings.ToLower(c.Name)] = true
	}
	members = slices.DeleteFunc(slices.Clone(members), func(name string) bool { return name == "" })
	columns := nameFields(taken, members)
	for i, name := range members {
		if member, _ := record.MemberName(name); member != name {
			columns[i].Field = "field:" + name
		}
	}
	return columns
}

// nameFields takes no name for a repeat that a later member has for its own.
func nameFields(taken map[string]bool, members []string) []Column {
	own := make(map[string]bool, len(members))
	for _, name := range members {
		own[strings.ToLower(name)] = true
	}
	columns, repeats := make([]Column, len(members)), map[string]int{}
	for i, name := range members {
		c, folded := Column{Name: name, Type: String}, strings.ToLower(name)
		for taken[strings.ToLower(c.Name)] || c.Field != "" && own[strings.ToLower(c.Name)] {
			repeats[folded]++
			c.Name, c.Field = fmt.Sprintf("%s_%d", name, repeats[folded]+1), name
		}
		taken[strings.ToLower(c.Name)], columns[i] = true, c
	}
	return columns
}
