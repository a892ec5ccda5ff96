package handler

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
)

// versionMark starts a stored state that has a version. No JSON starts so.
const versionMark = 0

// Stamp returns the stored form of a state's JSON, which for version 0 is the JSON itself.
func Stamp(version int, state []byte) []byte {
	if version == 0 {
		return state
	}
	return append(binary.AppendUvarint(append(make([]byte, 0, len(state)+2), versionMark), uint64(version)), state...)
}

// Unstamp is the inverse of Stamp.
func Unstamp(stored []byte) (version int, state []byte) {
	if len(stored) == 0 || stored[0] != versionMark {
		return 0, stored
	}
	v, n := binary.Uvarint(stored[1:])
	return int(v), stored[1+max(n, 0):]
}

// Current returns a stored state's JSON in the handler's own version.
func (h *Handler) Current(stored []byte) ([]byte, error) {
	version, state := Unstamp(stored)
	if version == h.Version {
		return state, nil
	} else if version > h.Version {
		return nil, fmt.Errorf("the stored state has version %d, and this build knows only up to %d; run the newer build", version, h.Version)
	}
	var line bytes.Buffer
	state, err := h.Migrate(version, bytes.Clone(state))
	if err == nil {
		err = json.Compact(&line, state)
	}
	if err != nil {
		return nil, fmt.Errorf("migrating the stored state from version %d to %d: %w", version, h.Version, err)
	}
	return line.Bytes(), nil
}
