// Package naming makes the names of folders and files in a target.
//
// Its invariants: a name depends on its arguments alone; it stays inside the
// target and outside Millrace's own folder; S3, MinIO and a directory can all
// hold it; and different values of a field give different folders.
package naming

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxDestinationBytes leaves room in maxPathBytes for a file name and for the
// target's own prefix.
const MaxDestinationBytes = 640

// The names that Millrace keeps for itself in a target.
const (
	ownFolder   = "_millrace"
	successFile = "_SUCCESS"
)

// CheckPath returns an error unless p is a relative path that stays below the
// folder it is joined to, and that every store can hold.
func CheckPath(p string) error {
	switch {
	case p == "":
		return errors.New("the path is empty")
	case len(p) > maxPathBytes:
		return fmt.Errorf("the path has %d bytes, over the limit of %d", len(p), maxPathBytes)
	case !utf8.ValidString(p):
		return fmt.Errorf("the path %q is not valid UTF-8", p)
	case strings.ContainsFunc(p, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\\' }):
		return fmt.Errorf("the path %q holds a control character or a backslash", p)
	}
	for segment := range strings.SplitSeq(p, "/") {
		switch {
		case segment == "":
			return fmt.Errorf("the path %q has a slash at its start or end, or two together", p)
		case isDots(segment):
			return fmt.Errorf("the path %q has %q as a name", p, segment)
		case len(segment) > maxSegmentBytes:
			return fmt.Errorf("the path has a name of %d bytes, over the limit of %d", len(segment), maxSegmentBytes)
		}
	}
	return nil
}

// isDots ignores the space around "." and "..", as MinIO does.
func isDots(segment string) bool {
	name := strings.TrimSpace(segment)
	return name == "." || name == ".."
}

// CheckDestination is CheckPath for a folder of data files. It may be empty,
// for the root, and must not use a name that Millrace keeps for itself.
func CheckDestination(p string) error {
	if p == "" {
		return nil
	}
	if len(p) > MaxDestinationBytes {
		return fmt.Errorf("the path has %d bytes, over the limit of %d", len(p), MaxDestinationBytes)
	}
	for segment := range strings.SplitSeq(p, "/") {
		// Some file systems ignore case.
		if strings.EqualFold(segment, ownFolder) || strings.EqualFold(segment, successFile) {
			return fmt.Errorf("the path %q uses the name %q, which Millrace keeps for itself", p, segment)
		}
	}
	return CheckPath(p)
}
