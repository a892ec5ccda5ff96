// Package keying turns a record's key field into a key and its key group.
//
// Everything that partitions or checks partitioning goes through it, so that all agree. A key is
// text with one spelling: JSON's escapes are undone, and an integer is in plain decimal, which
// keeps keys above 2^53 distinct.
package keying

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/partition"
)

// MaxKeySize is the longest key, in bytes of UTF-8.
const MaxKeySize = 4096

// A Keyer reads keys. It is not safe for concurrent use.
type Keyer struct {
	field   string
	scheme  partition.Scheme
	scratch []byte
}

// New returns a Keyer for a scheme. The field's name is for its errors.
func New(field string, scheme partition.Scheme) (*Keyer, error) {
	if err := scheme.Validate(); err != nil {
		return nil, err
	}
	return &Keyer{field: field, scheme: scheme, scratch: make([]byte, 0, 256)}, nil
}

// Key returns the key that v holds, and its group. V is from a scanner, and so UTF-8. The key is valid
// until the next call, and as long as v is. An error is the reason for the record's dead letter.
func (k *Keyer) Key(v record.Value) (key []byte, group int, err error) {
	switch v.Kind {
	case record.String:
		if key = v.Text(k.scratch[:0]); len(key) < len(v.Raw)-len(`""`) && hasHalfPair(v.Raw, key) {
			return nil, 0, fmt.Errorf("key field `%s` has half of a surrogate pair", k.field)
		}
	case record.Number, record.Bool:
		key = v.Raw
	case record.Missing, record.Null:
		return nil, 0, fmt.Errorf("key field `%s` is %s", k.field, v.Kind)
	default:
		return nil, 0, fmt.Errorf("key field `%s` is %s, not of key type %s", k.field, v.Kind, k.scheme.KeyType)
	}
	if len(key) > MaxKeySize {
		return nil, 0, fmt.Errorf("key field `%s` has %d bytes, over the limit of %d", k.field, len(key), MaxKeySize)
	}
	if k.scheme.KeyType == partition.String {
		return key, k.scheme.GroupOfBytes(key), nil
	}
	n, ok := parseInt(key, k.scheme.KeyType)
	if !ok {
		return nil, 0, fmt.Errorf("key field `%s` is not an %s: %s", k.field, k.scheme.KeyType, v.Excerpt())
	}
	return strconv.AppendInt(k.scratch[:0], n, 10), k.scheme.GroupOfInt(n), nil
}

// hasHalfPair reports whether unescaping put U+FFFD in the text where the JSON has none. It does
// so for every lone surrogate, which would make one key of many.
func hasHalfPair(raw, text []byte) bool {
	replacement := []byte(string(utf8.RuneError))
	found := bytes.Count(text, replacement)
	if found == 0 {
		return false
	}
	escapes := bytes.ToLower(bytes.ReplaceAll(raw, []byte(`\\`), []byte("_")))
	return found > bytes.Count(raw, replacement)+bytes.Count(escapes, []byte(`\ufffd`))
}

// parseInt also takes 42.0, which is how exports often write a column of integers.
func parseInt(text []byte, t partition.KeyType) (int64, bool) {
	if dot := bytes.IndexByte(text, '.'); dot >= 0 && len(bytes.TrimRight(text, "0")) == dot+1 {
		text = text[:dot]
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil && (t == partition.Int64 || n >= math.MinInt32 && n <= math.MaxInt32)
}

// Parse is [Keyer.Key] for a key given as text, as on a command line.
func Parse(text string, scheme partition.Scheme) (key string, group int, err error) {
	if n, ok := parseInt([]byte(text), scheme.KeyType); ok && scheme.KeyType != partition.String {
		text = strconv.FormatInt(n, 10)
	}
	group, err = scheme.Group(text)
	return text, group, err
}

// Compare orders keys: strings by their bytes, integers by value.
func Compare(t partition.KeyType, a, b []byte) int {
	if t == partition.String {
		return bytes.Compare(a, b)
	}
	order := cmp.Or(cmp.Compare(len(a), len(b)), bytes.Compare(a, b))
	switch aNegative, bNegative := bytes.HasPrefix(a, []byte("-")), bytes.HasPrefix(b, []byte("-")); {
	case aNegative && bNegative:
		return -order
	case aNegative:
		return -1
	case bNegative:
		return 1
	}
	return order
}

// SubjectGroup returns the group that a subject's last token names, or -1 if it is not a number
// below groups. Leading zeros make it none, since a filter on the group would not match it.
func SubjectGroup(subject string, groups int) int {
	token := subject[strings.LastIndexByte(subject, '.')+1:]
	if token == "" || token[0] == '0' && len(token) > 1 {
		return -1
	}
	group := 0
	for _, c := range []byte(token) {
		if group = group*10 + int(c-'0'); c-'0' > 9 || group >= groups {
			return -1
		}
	}
	return group
}

// Group returns the group of a key that [Keyer.Key] gave, or -1 if it cannot be one.
func Group(key []byte, scheme partition.Scheme) int {
	if scheme.KeyType == partition.String {
		return scheme.GroupOfBytes(key)
	}
	n, ok := parseInt(key, scheme.KeyType)
	if !ok {
		return -1
	}
	return scheme.GroupOfInt(n)
}
