package control

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/versioned"
)

// Copy returns the state as a target keeps it, so that the target outlives NATS.
func (s State) Copy() (json.RawMessage, error) {
	s.Halt = nil
	s.dropInPlace() // that is true of its stream, which the target outlives
	return s.encode()
}

// DecodeCopy is the inverse of Copy. Its error may be an *UnmetError.
func DecodeCopy(name string, data []byte) (s State, err error) {
	if s, unmet := decodeUnmet(name, data); unmet {
		return s, s.unreadable
	}
	err = versioned.Unmarshal(data, &s, &s.V, requiringVersion)
	return s, err
}
