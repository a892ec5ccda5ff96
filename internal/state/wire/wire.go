package wire

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/state/varint"
)

// ErrDamaged means that stored bytes are not of their format.
var ErrDamaged = errors.New("it is cut short or damaged")

// Open returns a reader of what follows data's first byte, which must be the given version.
func Open(data []byte, version byte) (varint.Reader, error) {
	switch {
	case len(data) == 0 || data[0] < version:
		return varint.Reader{}, ErrDamaged
	case data[0] > version:
		return varint.Reader{}, fmt.Errorf("it has version %d, and this build reads up to %d; upgrade Millrace", data[0], version)
	}
	return varint.NewReader(data[1:]), nil
}

// Err returns ErrDamaged if a read has failed.
func Err(r *varint.Reader) error {
	if r.Failed() {
		return ErrDamaged
	}
	return nil
}
