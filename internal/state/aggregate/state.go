package aggregate

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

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
		case t.function == last:
			text := oneLine(v)
			// Sharing the limit out lets Read alone decide, without the state.
			if most := handler.MaxStateSize / len(l.terms); len(text) > most {
				return nil, fmt.Errorf("field `%s` has %d bytes, over the limit of %d for last", l.fields[t.field], len(text), most)
			}
			dst = varint.AppendBytes(dst, text)
		default:
			d, err := decimal.Field(s, t.field, v)
			if err != nil {
				return nil, err
			}
			dst = appendDecimal(dst, d)
		}
	}
	return dst, nil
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

// Update appends the state that results from folding operands into a state, which is nil for a
// new key. The result is never empty.
func (l *List) Update(dst, state, operands []byte) ([]byte, error) {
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
			best, v := readDecimal(&old), readDecimal(&in)
			if !best.Valid() || v.Valid() && (v.Compare(best) < 0) == (f == minimum) {
				best = v
			}
			dst = appendDecimal(dst, best)
		case last:
			kept := old.Bytes()
			if v := in.Bytes(); len(v) > 0 {
				kept = v
			}
			dst = varint.AppendBytes(dst, kept)
		}
	}
	if !old.Done() || !in.Done() {
		return nil, ErrDamaged
	}
	return dst, nil
}

// Rank returns about the value of a state's first aggregate, or NaN if that is no number.
func (l *List) Rank(state []byte) float64 {
	r := varint.NewReader(state)
	switch l.terms[0].function {
	case countRecords, countValues:
		return float64(r.Uint())
	case sum, minimum, maximum:
		return readDecimal(&r).Float()
	case average:
		return readDecimal(&r).Float() / float64(r.Uint())
	case last:
		if n, err := strconv.ParseFloat(string(r.Bytes()), 64); !errors.Is(err, strconv.ErrSyntax) {
			return n
		}
	}
	return math.NaN()
}

// AppendJSON renders a state as an object with a member for each aggregate, in the list's order.
// An aggregate that has seen no value is null.
func (l *List) AppendJSON(dst, state []byte) ([]byte, error) {
	r := varint.NewReader(state)
	before := byte('{')
	for _, t := range l.terms {
		dst = append(record.AppendString(append(dst, before), t.label), ':')
		before = ','
		switch t.function {
		case countRecords, countValues:
			dst = strconv.AppendUint(dst, r.Uint(), 10)
		case sum, minimum, maximum:
			dst = readDecimal(&r).AppendJSON(dst)
		case average:
			mean, err := readDecimal(&r).Div(decimal.New(int64(r.Uint()), 0))
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
			}
			dst = mean.AppendJSON(dst)
		case last:
			if v := r.Bytes(); len(v) > 0 {
				dst = append(dst, v...)
			} else {
				dst = append(dst, "null"...)
			}
		}
	}
	if !r.Done() {
		return nil, ErrDamaged
	}
	return append(dst, '}'), nil
}
