package format

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/files/format/columnar"
	"github.com/millrace/millrace/internal/record"
)

// maxRowValues bounds the values and nulls that a record's lists and maps give:
// a null in a list of wide structs is a null in each of their fields.
const maxRowValues = 16 << 20

// entry is a member of an object that fills a map.
type entry struct {
	key      []byte
	value    record.Value
	place    int
	shadowed bool
}

// appendNested appends v, which is not null, as a list, a map or a struct.
func (e *Encoder) appendNested(dst []byte, s *slot, v record.Value) (_ []byte, err error) {
	want := record.Object
	if s.Type == List {
		want = record.Array
	}
	if v.Kind != want {
		return dst, fmt.Errorf("%s is %s, not %s", v.Excerpt(), v.Kind, want)
	}
	dst = append(dst, columnar.Present)
	switch s.Type {
	case Struct:
		return e.appendStruct(dst, s, v)
	case Map:
		for _, m := range s.entriesOf(v) {
			if m.shadowed {
				continue
			}
			if dst, err = e.appendTurn(columnar.AppendCell(append(dst, columnar.Present), m.key), s, m.value); err != nil {
				return dst, fmt.Errorf("in `%s`, %w", record.Clip(string(m.key), maxColumnName), err)
			}
		}
	default:
		for element := range record.Elements(v.Raw) {
			if dst, err = e.appendTurn(append(dst, columnar.Present), s, element); err != nil {
				return dst, err
			}
		}
	}
	return append(dst, columnar.Absent), nil
}

// appendTurn appends a list's element or a map's value.
func (e *Encoder) appendTurn(dst []byte, s *slot, v record.Value) ([]byte, error) {
	if e.rowValues += s.leaves; e.rowValues > maxRowValues {
		return dst, fmt.Errorf("the record's lists and maps have more than %d values and nulls", maxRowValues)
	}
	return e.appendParquet(dst, &s.below[len(s.below)-1], v)
}

func (e *Encoder) appendStruct(dst []byte, s *slot, object record.Value) (_ []byte, err error) {
	clear(s.values)
	for name, v := range record.Members(object.Raw) {
		if i, ok := s.index[string(name)]; ok {
			s.values[i] = v
		} else {
			e.partial = true
		}
	}
	for i := range s.below {
		field := &s.below[i]
		if dst, err = e.appendParquet(dst, field, s.values[field.source]); err != nil {
			return dst, fmt.Errorf("in `%s`, %w", field.Path(), err)
		}
	}
	return dst, nil
}

// entriesOf returns an object's members in order. Of a repeated name the last
// counts, since readers refuse a map that has a key twice.
func (s *slot) entriesOf(object record.Value) []entry {
	all := s.entries[:0]
	for key, value := range record.Members(object.Raw) {
		all = append(all, entry{key: key, value: value, place: len(all)})
	}
	slices.SortStableFunc(all, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	for i := 1; i < len(all); i++ {
		all[i-1].shadowed = bytes.Equal(all[i-1].key, all[i].key)
	}
	slices.SortFunc(all, func(a, b entry) int { return a.place - b.place })
	s.entries = all
	return all
}
