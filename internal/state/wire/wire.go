package wire

import (
	"errors"

	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/versioned"
)

// ErrDamaged means that stored bytes are not of their format.
var ErrDamaged = errors.New("it is cut short or damaged")

// Open returns a reader of what follows data's first byte, its version, which is at most the given one.
func Open(data []byte, version byte) (varint.Reader, error) {
	if len(data) == 0 {
		return varint.Reader{}, ErrDamaged
	}
	if err := versioned.Check(int(data[0]), int(version)); err != nil {
		return varint.Reader{}, err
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
