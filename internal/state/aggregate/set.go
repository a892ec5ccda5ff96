package aggregate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
	"github.com/millrace/millrace/internal/state/handler"
)

// Set returns a state, which is nil for a new key, with the values that a JSON object gives to
// some of its aggregates. The others keep theirs.
func (l *List) Set(state, object []byte) ([]byte, error) {
	var values map[string]json.RawMessage
	if err := json.Unmarshal(object, &values); err != nil || len(values) == 0 {
		return nil, fmt.Errorf("give an object with any of the members %s", strings.Join(l.Labels(), ", "))
	}
	var states [][]byte
	if state != nil {
		states = append(states, state)
	}
	totals, err := l.totals(nil, states)
	if err != nil {
		return nil, err
	}
	for _, label := range slices.Sorted(maps.Keys(values)) {
		i := slices.Index(l.Labels(), label)
		if i < 0 {
			return nil, fmt.Errorf("there is no aggregate %q; there are %s", label, strings.Join(l.Labels(), ", "))
		}
		var value bytes.Buffer
		if err = json.Compact(&value, values[label]); err == nil && value.Len() > handler.MaxStateSize/len(l.terms) {
			err = errors.New("it is over the limit on a key's state")
		} else if err == nil {
			err = l.terms[i].set(&totals[i], value.Bytes())
		}
		if err != nil {
			return nil, fmt.Errorf("%s cannot be %.40s: %w", label, &value, err)
		}
	}
	return l.appendState(nil, totals), nil
}

func (t term) set(of *total, value []byte) (err error) {
	if now, err := t.appendValue(nil, of); err != nil || bytes.Equal(now, value) {
		return err // so a line of `millrace state` can be given back with one value changed
	}
	if string(value) == "null" || t.function == distinct && string(value) == "0" {
		*of = total{}
		return nil
	}
	switch t.function {
	case countRecords, countValues:
		if of.count, err = strconv.ParseUint(string(value), 10, 63); err != nil {
			return errors.New("a count is a whole number from 0")
		}
	case sum, minimum, maximum:
		kind := record.String
		if value[0] == '-' || value[0] >= '0' && value[0] <= '9' {
			kind = record.Number
		} else if value[0] != '"' {
			return errors.New("it takes a number, or null")
		}
		if value, err = (record.Value{Kind: kind, Raw: value}).AppendNumber(nil, record.Plain); err != nil {
			return err
		}
		of.number, _ = decimal.Parse(value)
	case first, last:
		of.pick.value = value
	default:
		return errors.New("it keeps more than the one number, so it can only be left out, or emptied with null")
	}
	return nil
}
