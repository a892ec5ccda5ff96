// Package versioned is the one check of a stored format's version.
//
// Versions count from 1, and a build reads every version up to its newest. A
// newer version is reported ahead of any other fault, since its format may give
// every other byte another meaning.
package versioned

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrMissing means that what was read has no version, so Millrace did not write it.
var ErrMissing = errors.New("it has no version")

// NewerError means that a later Millrace wrote what was read.
type NewerError struct{ Found, Newest int }

func (e *NewerError) Error() string { return e.Of("it") }

// Of words the error for a thing that has a name, such as "the plan".
func (e *NewerError) Of(what string) string {
	return fmt.Sprintf("%s has version %d, and this build reads up to version %d: upgrade Millrace", what, e.Found, e.Newest)
}

// IsNewer reports whether err is a *NewerError, or wraps one.
func IsNewer(err error) bool {
	_, newer := errors.AsType[*NewerError](err)
	return newer
}

// Check returns a *NewerError or ErrMissing unless this build reads the version found.
func Check(found, newest int) error {
	switch {
	case found > newest:
		return &NewerError{found, newest}
	case found < 1:
		return ErrMissing
	}
	return nil
}

// Unmarshal decodes JSON and checks its version. v is the field of into that gets it.
func Unmarshal[T any](data []byte, into *T, v *int, newest int) error {
	*v = 0
	err := json.Unmarshal(data, into)
	refusal := Check(*v, newest)
	if *v > newest {
		return refusal
	}
	return cmp.Or(err, refusal)
}
