package aggregate

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/record/decimal"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/internal/state/varint"
)

// leastTail is the size up to which records wait behind a state that grows.
const leastTail = 256

// The state of a list that grows is a run of parts, each with its length in front: one for all
// that has been merged, and one for each record since. A record costs an append, and the parts are
// merged when they have grown by half, so the work is linear however large a set becomes.
func (l *List) extend(dst, state, operands []byte, at int64) (kept int, rest []byte, err error) {
	r := varint.NewReader(state)
	merged := len(r.Bytes())
	if merged > handler.MaxStateSize {
		return 0, nil, fmt.Errorf("the key's distinct values take more than %d bytes, the limit on a key's state; "+
			"use a finer --key or a shorter --aggregate-window", handler.MaxStateSize)
	}
	var room [128]byte
	part, err := l.fold(room[:0], nil, operands, at)
	if err != nil {
		return 0, nil, err
	}
	if rest = varint.AppendBytes(dst, part); len(r.Rest()) < max(merged/2, leastTail) {
		return len(state), rest, nil
	}
	rest, err = l.Merge(dst, state, rest[len(dst):])
	return 0, rest, err
}

// A total is one aggregate, decoded. Its bytes lie in the states that it was read from.
type total struct {
	count   uint64
	number  decimal.Decimal
	pick    pick
	values  [][]byte // distinct and ascending
	buckets []bucket // ascending
}

// Merge appends the state of all the records of some states, given in the order of their records.
func (l *List) Merge(dst []byte, states ...[]byte) ([]byte, error) {
	var room [8]total
	totals, err := l.totals(room[:0], states)
	if err != nil {
		return nil, err
	}
	return l.appendState(dst, totals), nil
}

func (l *List) appendState(dst []byte, totals []total) []byte {
	if l.grows {
		return varint.AppendBytes(dst, l.appendTotals(nil, totals))
	}
	return l.appendTotals(dst, totals)
}

func (l *List) totals(totals []total, states [][]byte) ([]total, error) {
	totals = append(totals, make([]total, len(l.terms))...)
	for _, state := range states {
		for r := varint.NewReader(state); !r.Done(); {
			part := state
			if l.grows {
				part = r.Bytes()
			}
			if err := l.addPart(totals, part); err != nil {
				return nil, err
			} else if !l.grows {
				break
			}
		}
	}
	for i := range totals {
		t := &totals[i]
		slices.SortFunc(t.values, bytes.Compare)
		slices.SortFunc(t.buckets, func(a, b bucket) int { return cmp.Compare(a.index, b.index) })
		t.values, t.buckets = slices.CompactFunc(t.values, bytes.Equal), compactBuckets(t.buckets)
	}
	return totals, nil
}

func (l *List) addPart(totals []total, part []byte) (err error) {
	r := varint.NewReader(part)
	for i := range l.terms {
		switch t, f := &totals[i], l.terms[i].function; f {
		case countRecords, countValues:
			t.count += r.Uint()
		case sum, average:
			if t.number, err = t.number.Add(readDecimal(&r)); err != nil {
				return fmt.Errorf("%w: %w", ErrDamaged, err)
			}
			if f == average {
				t.count += r.Uint()
			}
		case minimum, maximum:
			t.number = extreme(t.number, readDecimal(&r), f)
		case first, last:
			t.pick = t.pick.or(l.readPick(&r), f, l.byTime)
		case distinct:
			for range r.Count() {
				t.values = append(t.values, r.Bytes())
			}
		case percentile:
			var index int64
			for range r.Count() {
				index += r.Int()
				t.buckets = append(t.buckets, bucket{index, r.Uint()})
			}
		}
	}
	if !r.Done() {
		return ErrDamaged
	}
	return nil
}

func extreme(best, v decimal.Decimal, f function) decimal.Decimal {
	if !best.Valid() || v.Valid() && (v.Compare(best) < 0) == (f == minimum) {
		return v
	}
	return best
}

func (l *List) appendTotals(dst []byte, totals []total) []byte {
	for i := range l.terms {
		switch t := &totals[i]; l.terms[i].function {
		case countRecords, countValues:
			dst = binary.AppendUvarint(dst, t.count)
		case sum, minimum, maximum:
			dst = appendDecimal(dst, t.number)
		case average:
			dst = binary.AppendUvarint(appendDecimal(dst, t.number), t.count)
		case first, last:
			dst = l.appendPick(dst, t.pick)
		case distinct:
			dst = binary.AppendUvarint(dst, uint64(len(t.values)))
			for _, v := range t.values {
				dst = varint.AppendBytes(dst, v)
			}
		case percentile:
			dst = binary.AppendUvarint(dst, uint64(len(t.buckets)))
			var before int64
			for _, b := range t.buckets {
				dst, before = binary.AppendUvarint(binary.AppendVarint(dst, b.index-before), b.count), b.index
			}
		}
	}
	return dst
}
