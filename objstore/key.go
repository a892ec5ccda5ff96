package objstore

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The longest key and the longest segment of one, in bytes, that every store holds.
const (
	maxKeyBytes     = 1024
	maxSegmentBytes = 255
)

// CheckKey returns ErrBadKey unless key is UTF-8 without NUL, of at most 1,024 bytes,
// and made of slash-separated segments of 1 to 255 bytes, none of which is "." or "..".
func CheckKey(key string) error {
	switch {
	case len(key) > maxKeyBytes:
		return fmt.Errorf("%w: it is longer than %d bytes", ErrBadKey, maxKeyBytes)
	case !utf8.ValidString(key) || strings.ContainsRune(key, 0):
		return fmt.Errorf("%w: it holds NUL or is not UTF-8", ErrBadKey)
	}
	for segment := range strings.SplitSeq(key, "/") {
		switch {
		case segment == "" || segment == "." || segment == "..":
			return fmt.Errorf("%w: it has the segment %q", ErrBadKey, segment)
		case len(segment) > maxSegmentBytes:
			return fmt.Errorf("%w: a segment is longer than %d bytes", ErrBadKey, maxSegmentBytes)
		}
	}
	return nil
}
