package aggregate

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
)

// AppendJSON renders a state as an object with a member for each aggregate, in the list's order.
// An aggregate that has seen no value is null.
func (l *List) AppendJSON(dst, state []byte) ([]byte, error) {
	dst, err := l.AppendMembers(append(dst, '{'), state)
	return append(dst, '}'), err
}

// AppendMembers is [List.AppendJSON] without the braces.
func (l *List) AppendMembers(dst, state []byte) ([]byte, error) {
	var room [8]total
	totals, err := l.totals(room[:0], [][]byte{state})
	if err != nil {
		return nil, err
	}
	for i, t := range l.terms {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = t.appendValue(append(record.AppendString(dst, t.label), ':'), &totals[i]); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

func (t term) appendValue(dst []byte, of *total) ([]byte, error) {
	switch t.function {
	case countRecords, countValues:
		return strconv.AppendUint(dst, of.count, 10), nil
	case distinct:
		return strconv.AppendInt(dst, int64(len(of.values)), 10), nil
	case percentile:
		return atRank(of.buckets, t.permille).AppendJSON(dst), nil
	case average:
		mean, err := of.number.Div(decimal.New(int64(of.count), 0))
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		return mean.AppendJSON(dst), nil
	case first, last:
		if len(of.pick.value) > 0 {
			return append(dst, of.pick.value...), nil
		}
	}
	return of.number.AppendJSON(dst), nil
}

// Rank returns about the value of a state's first aggregate, or NaN if that is no number.
func (l *List) Rank(state []byte) float64 {
	var room [8]total
	totals, err := l.totals(room[:0], [][]byte{state})
	if err != nil {
		return math.NaN()
	}
	switch t, of := l.terms[0], &totals[0]; t.function {
	case countRecords, countValues, distinct:
		return float64(of.count) + float64(len(of.values))
	case percentile:
		return atRank(of.buckets, t.permille).Float()
	case average:
		return of.number.Float() / float64(of.count)
	case first, last:
		if n, err := strconv.ParseFloat(string(of.pick.value), 64); !errors.Is(err, strconv.ErrSyntax) {
			return n
		}
		return math.NaN()
	default:
		return of.number.Float()
	}
}
