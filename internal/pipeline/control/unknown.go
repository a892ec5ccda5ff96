package control

import (
	"bytes"
	"encoding/json"
	"slices"
)

// keepUnknown returns after with the fields of stored that this build does not
// know, which are those that it lost by decoding stored and encoding it as before.
func keepUnknown(stored, before, after json.RawMessage) json.RawMessage {
	if bytes.Equal(before, after) {
		return stored
	}
	if bytes.Equal(stored, before) {
		return after
	}
	if s, b, a, ok := decodeAll[map[string]json.RawMessage](stored, before, after); ok && a != nil {
		for name, value := range s {
			switch {
			case b[name] == nil && a[name] == nil:
				a[name] = value
			case b[name] != nil && a[name] != nil:
				a[name] = keepUnknown(value, b[name], a[name])
			}
		}
		after, _ = json.Marshal(a) // its parts are JSON
	} else if s, b, a, ok := decodeAll[[]json.RawMessage](stored, before, after); ok && len(s) == len(b) {
		for i, element := range a {
			if was := slices.IndexFunc(b, func(old json.RawMessage) bool { return bytes.Equal(old, element) }); was >= 0 {
				a[i] = s[was]
			} else if len(a) == len(b) {
				a[i] = keepUnknown(s[i], b[i], element)
			}
		}
		after, _ = json.Marshal(a)
	}
	return after
}

func decodeAll[T map[string]json.RawMessage | []json.RawMessage](stored, before, after []byte) (s, b, a T, ok bool) {
	ok = json.Unmarshal(stored, &s) == nil && json.Unmarshal(before, &b) == nil && json.Unmarshal(after, &a) == nil
	return s, b, a, ok
}
