package objstore

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that no object has the key. A missing bucket is not ErrNotFound.
	ErrNotFound = errors.New("no such object")
	// ErrExists means that something else holds the key, or a folder on the way to it.
	ErrExists = errors.New("the name is taken")
	// ErrSize means that a body or a source does not have the size given for it.
	ErrSize = errors.New("wrong size")
	// ErrBadKey means that a key or a prefix breaks the rules of CheckKey.
	ErrBadKey = errors.New("invalid key")
)

// Error says what was being done to which key.
type Error struct {
	Op  string
	Key string
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s %q: %v", e.Op, e.Key, e.Err) }

func (e *Error) Unwrap() error { return e.Err }
