package deadletter

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// Cause returns the reason as a label under which like dead letters are counted.
func (l *Letter) Cause() string { return Cause(l.Reason) }

// Cause takes the values out of a reason and bounds its length. Text in double
// quotes becomes "...", a number becomes N, and a name in backquotes stays. Of
// a syntax error only "invalid JSON" is left, and of a late record no time.
func Cause(reason string) string {
	const (
		longest = 120
		syntax  = "invalid JSON"
	)
	if before, _, found := strings.Cut(reason, syntax+":"); found {
		reason = before + syntax
	}
	if strings.HasPrefix(reason, "late: ") {
		return "late: the watermark had closed its windows; a greater --lateness waits longer"
	}
	var cause []byte
	for rest := reason; rest != "" && len(cause) <= longest; {
		size, label := 1, rest[:1]
		switch c := rest[0]; {
		case c == '`':
			size = strings.IndexByte(rest[1:], '`') + 2
			label = rest[:size]
		case c == '"':
			if quoted, err := strconv.QuotedPrefix(rest); err == nil {
				size, label = len(quoted), `"..."`
			}
		case '0' <= c && c <= '9':
			size = len(rest) - len(strings.TrimLeft(rest, "0123456789"))
			// The digits in a word, as in int64 or UTF-8, are no value.
			if word := bytes.TrimSuffix(cause, []byte{'-'}); len(word) > 0 && (word[len(word)-1]|0x20)-'a' < 26 {
				label = rest[:size]
			} else {
				label = "N"
			}
		}
		cause, rest = append(cause, label...), rest[size:]
	}
	return record.Clip(string(cause), longest)
}
