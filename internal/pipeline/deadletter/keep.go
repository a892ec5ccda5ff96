package deadletter

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// A Keeper makes one stage's letters, and knows what a replay needs of them.
// It keeps few headers, since letters are stored in the target, where a token must not go.
type Keeper struct {
	Stage string
	// Time keeps the message's time, and NeedsTime says that the stage reads it.
	Time, NeedsTime bool
	// Headers are those that the spec names, and NeedsHeaders those of them that the stage reads.
	Headers, NeedsHeaders []string
	// AllHeaders also keeps the rest, but for credentials.
	AllHeaders bool
}

// New returns the record's dead letter, which shares no bytes with it.
func (k Keeper) New(r *record.Record, reason string) Letter {
	l := Letter{V: Version, Stage: k.Stage, Reason: reason, Index: r.Index, Text: r.Text, Data: bytes.Clone(r.Data)}
	m := r.Msg
	if m == nil {
		return l
	}
	l.Seq, l.Subject = m.Seq, record.HeaderText(m.Subject)
	if l.File, l.Line = r.Place(); k.Time {
		l.Time = m.Time.UTC()
	}
	for name, values := range m.Header {
		if name == record.StylesHeader || containsFold(k.Headers, name) || !m.IsPack() && k.keepsUnnamed(name) {
			l.setHeader(name, values...)
		}
	}
	for _, name := range k.Headers {
		if !l.hasHeader(name) && !m.IsPack() {
			l.setHeader(name)
		}
	}
	return l
}

func (k Keeper) keepsUnnamed(name string) bool {
	switch name = strings.ToLower(name); name {
	case "authorization", "proxy-authorization", "cookie":
		return false
	case "content-encoding": // the record is kept as it was read, not as it travelled
		return false
	}
	return k.AllHeaders || describesBody(name)
}

// describesBody reports whether a header is one that every letter has always kept.
func describesBody(name string) bool {
	name = strings.ToLower(name)
	return strings.HasPrefix(name, "ce-") || name == "content-type"
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) })
}

func (l *Letter) setHeader(name string, values ...string) {
	if l.Header == nil {
		l.Header = map[string][]string{}
	}
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = record.HeaderText(value)
	}
	l.Header[name] = texts
}

func (l *Letter) hasHeader(name string) bool {
	for other := range l.Header {
		if strings.EqualFold(name, other) {
			return true
		}
	}
	return false
}

// Lacks says why a letter cannot be replayed as it is, and what to do. It returns "" if it can.
func (k Keeper) Lacks(l *Letter) string {
	const discard = "`dead-letters --discard` settles them"
	switch {
	case l.Stage != k.Stage:
		return "they are invalid FileResults, not records; " + discard
	case l.Seq == 0:
		return "they are of timers, not of records; " + discard
	case l.Time.IsZero() && k.NeedsTime:
		return `they lack their message's time, which the pipeline reads; add "time":"2026-03-04T10:00:00Z" to each line, and give the lines to ` + "`replay NAME -`"
	}
	for _, name := range k.NeedsHeaders {
		// The records of a file have no headers to lose.
		if l.File == "" && !describesBody(name) && !l.hasHeader(name) {
			return fmt.Sprintf(`they lack the header %[1]s, which the pipeline reads; add "headers":{%[1]q:["VALUE"]} to each line, or [] for none, and give the lines to `, name) + "`replay NAME -`"
		}
	}
	return ""
}
