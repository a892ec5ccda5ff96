package aggregate

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/varint"
)

// ErrDamaged means that a state or some operands were not made by the same list.
var ErrDamaged = errors.New("the bytes do not fit the pipeline's aggregates")

// Read appends the operands of the record that s has scanned. The scanner's first paths must be
// [List.Fields]. An error is the reason for the record's dead letter.
func (l *List) Read(dst []byte, s *record.Scanner) ([]byte, error) {
	for i := range l.terms {
		t := &l.terms[i]
		if t.function == countRecords {
			continue
		}
		v := s.Value(t.field)
		switch {
		case v.Absent():
			dst = append(dst, 0) // null, in each kind of operand
		case t.function == countValues:
			dst = append(dst, 1)
		case t.function == distinct:
			text, err := identity(s, t.field, v)
			if err != nil {
				return nil, err
			}
			dst = varint.AppendBytes(append(dst, 1), text)
		case t.function == last || t.function == first:
			text := oneLine(v)
			// Sharing the limit out lets Read alone decide, without the state.
			if most := handler.MaxStateSize / len(l.terms); len(text) > most {
				return nil, fmt.Errorf("field `%s` has %d bytes, over the limit of %d for %s", l.fields[t.field], len(text), most, t.label)
			}
			dst = varint.AppendBytes(dst, text)
		default:
			d, err := decimal.Field(s, t.field, v)
			if err != nil {
				return nil, err
			}
			if t.function == percentile {
				dst = binary.AppendVarint(append(dst, 1), bucketOf(d))
			} else {
				dst = appendDecimal(dst, d)
			}
		}
	}
	return dst, nil
}

// maxDistinctValue is the longest value that a distinct count takes, in bytes.
const maxDistinctValue = 64 << 10

// identity returns the bytes by which a distinct count tells values apart: a string's text, so that
// a CSV cell is the value that it spells, and a number in its shortest form.
func identity(s *record.Scanner, field int, v record.Value) ([]byte, error) {
	switch {
	case len(v.Raw) > maxDistinctValue:
		return nil, fmt.Errorf("field `%s` has %d bytes, over the limit of %d for a distinct count; count its sha256, made with --set",
			s.Path(field), len(v.Raw), maxDistinctValue)
	case v.Kind == record.String:
		return v.Text(nil), nil
	case v.Kind == record.Number:
		d, err := decimal.Field(s, field, v)
		return d.AppendJSON(nil), err
	}
	return oneLine(v), nil
}

func oneLine(v record.Value) []byte {
	if v.Kind == record.Object || v.Kind == record.Array {
		var b bytes.Buffer
		if json.Compact(&b, v.Raw) == nil {
			return b.Bytes()
		}
	}
	return v.Raw
}

// Update folds the operands of a record with the given event time into a state, which is nil for
// a new key. The next state is the first kept bytes of that one, and then what it appends to dst.
// It is never empty. An error is [ErrDamaged], or the reason for the record's dead letter.
func (l *List) Update(dst, state, operands []byte, at int64) (kept int, rest []byte, err error) {
	if l.grows {
		return l.extend(dst, state, operands, at)
	}
	rest, err = l.fold(dst, state, operands, at)
	return 0, rest, err
}

// fold appends the next state whole. With a list that grows, there must be no state before.
func (l *List) fold(dst, state, operands []byte, at int64) ([]byte, error) {
	if state == nil {
		state = l.empty
	}
	old, in := varint.NewReader(state), varint.NewReader(operands)
	for i := range l.terms {
		switch f := l.terms[i].function; f {
		case countRecords:
			dst = binary.AppendUvarint(dst, old.Uint()+1)
		case countValues:
			dst = binary.AppendUvarint(dst, old.Uint()+in.Uint())
		case sum, average:
			v := readDecimal(&in)
			total, err := readDecimal(&old).Add(v)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
			}
			dst = appendDecimal(dst, total)
			if f == average {
				n := old.Uint()
				if v.Valid() {
					n++
				}
				dst = binary.AppendUvarint(dst, n)
			}
		case minimum, maximum:
			dst = appendDecimal(dst, extreme(readDecimal(&old), readDecimal(&in), f))
		case first, last:
			dst = l.appendPick(dst, l.readPick(&old).or(pick{in.Bytes(), at}, f, l.byTime))
		case distinct:
			n := old.Uint() + in.Uint()
			if dst = binary.AppendUvarint(dst, n); n > 0 {
				dst = varint.AppendBytes(dst, in.Bytes())
			}
		case percentile:
			n := old.Uint() + in.Uint()
			if dst = binary.AppendUvarint(dst, n); n > 0 {
				dst = append(binary.AppendVarint(dst, in.Int()), 1)
			}
		}
	}
	if !old.Done() || !in.Done() {
		return nil, ErrDamaged
	}
	return dst, nil
}

// A pick is the value of first or last, which is empty if there is none, and its event time.
type pick struct {
	value []byte
	at    int64
}

// or chooses between p and one that came after it.
func (p pick) or(next pick, f function, byTime bool) pick {
	earlier := byTime && next.at < p.at
	if len(p.value) == 0 || len(next.value) > 0 && earlier == (f == first) {
		return next
	}
	return p
}

func (l *List) readPick(r *varint.Reader) (p pick) {
	if p.value = r.Bytes(); l.byTime && len(p.value) > 0 {
		p.at = r.Int()
	}
	return p
}

func (l *List) appendPick(dst []byte, p pick) []byte {
	if dst = varint.AppendBytes(dst, p.value); l.byTime && len(p.value) > 0 {
		dst = binary.AppendVarint(dst, p.at)
	}
	return dst
}
