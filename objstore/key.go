package objstore

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The longest key and the longest segment of one, in bytes, that every store holds.
const (
	MaxKeyBytes     = 1024
	MaxSegmentBytes = 255
)

// CheckKey returns ErrBadKey unless key is UTF-8 without NUL, within the limits,
// and made of slash-separated segments none of which is empty, "." or "..".
func CheckKey(key string) error {
	switch {
	case len(key) > MaxKeyBytes:
		return fmt.Errorf("%w: it is longer than %d bytes", ErrBadKey, MaxKeyBytes)
	case !utf8.ValidString(key) || strings.ContainsRune(key, 0):
		return fmt.Errorf("%w: it holds NUL or is not UTF-8", ErrBadKey)
	}
	for segment := range strings.SplitSeq(key, "/") {
		switch {
		case segment == "" || segment == "." || segment == "..":
			return fmt.Errorf("%w: it has the segment %q", ErrBadKey, segment)
		case len(segment) > MaxSegmentBytes:
			return fmt.Errorf("%w: a segment is longer than %d bytes", ErrBadKey, MaxSegmentBytes)
		}
	}
	return nil
}
