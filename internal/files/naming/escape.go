package naming

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

// maxPathBytes is S3's limit on an object's key.
const maxPathBytes = 1024

// defaultPartition is Hive's name for a missing, null or empty value.
const defaultPartition = "__HIVE_DEFAULT_PARTITION__"

// hiveEscapes reports whether Hive writes c as %XX in a folder's name.
func hiveEscapes(c byte) bool {
	switch c {
	case '"', '#', '%', '\'', '*', '/', ':', '=', '?', '\\', '{', '[', ']', '^', 0x7f:
		return true
	}
	return c < ' '
}

// appendValue writes a value as part of a folder's name; first says that it
// starts the name.
func (s Style) appendValue(dst []byte, v record.Value, first bool) ([]byte, error) {
	if v.Kind == record.Object || v.Kind == record.Array {
		return dst, fmt.Errorf("it is %s", v.Kind)
	}
	if text := bareWord(v); text != nil && !v.Absent() {
		return append(dst, text...), nil
	}
	var scratch [64]byte
	text := v.Text(scratch[:0])
	switch {
	case len(text) == 0 && !first && s.KeepEmpty && v.Kind == record.String:
		return dst, nil
	case len(text) == 0 && first && s.GuardNulls:
		return append(dst, "%5F"+defaultPartition[1:]...), nil
	case string(text) == defaultPartition && s.GuardNulls:
		return append(dst, "%5F%5F"+defaultPartition[2:]...), nil
	case len(text) == 0:
		return append(dst, defaultPartition...), nil
	}
	if len(text) > maxPathBytes {
		return dst, fmt.Errorf("it has %d bytes, and no store takes a path of more than %d", len(text), maxPathBytes)
	}
	// Query engines pass over names that start with a dot or an underscore.
	escapeHead := first && (text[0] == '.' || text[0] == '_') || string(text) == defaultPartition
	// DuckDB takes "null" for a null, in any case, before it undoes escapes.
	escapeHead = escapeHead || s.GuardNulls && !first && len(text) == len("null") && bytes.EqualFold(text, []byte("null"))
	escapeDots := first && (text[0] == ' ' || text[0] >= utf8.RuneSelf) && len(bytes.Trim(bytes.TrimSpace(text), ".")) == 0
	for i, c := range text {
		if hiveEscapes(c) || i == 0 && escapeHead || c == '.' && escapeDots {
			const digits = "0123456789ABCDEF"
			dst = append(dst, '%', digits[c>>4], digits[c&15])
		} else {
			dst = append(dst, c)
		}
	}
	return dst, nil
}

// bareWord returns the text of a value that every style writes as it stands, as most are, or else nil.
func bareWord(v record.Value) []byte {
	text := v.Raw
	if v.Kind == record.String {
		text = text[1 : len(text)-1]
	}
	if len(text) == 0 || len(text) > maxSegmentBytes || len(text) == len("null") && text[0]|0x20 == 'n' {
		return nil
	}
	for _, c := range text {
		if (c|0x20)-'a' >= 26 && c-'0' > 9 && c != '-' {
			return nil
		}
	}
	return text
}

// shorten replaces the end of the over-long name at path[start:] with a hash of
// all of it. No other name holds the mark between them, an escaped "~", since a
// value's "~" is never escaped.
func shorten(path []byte, start int) []byte {
	const (
		mark      = "%7E"
		hashBytes = 16
	)
	sum := sha256.Sum256(path[start:])
	end := start + maxSegmentBytes - len(mark) - 2*hashBytes
	for !utf8.RuneStart(path[end]) {
		end--
	}
	if i := bytes.IndexByte(path[end-2:end], '%'); i >= 0 {
		end += i - 2
	}
	return hex.AppendEncode(append(path[:end], mark...), sum[:hashBytes])
}
