package deadletter

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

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
	// Windows says that the stage refuses records that are late.
	Windows bool
}

// New returns the record's dead letter, which shares no bytes with it.
func (k Keeper) New(r *record.Record, reason string) Letter {
	old, index := r.Replay, r.Index
	r = new(r.Source()) // so that a replay shapes it afresh
	l := Letter{V: Version, Stage: k.Stage, Reason: reason, Index: index, Element: r.Element, Text: r.Text, Data: bytes.Clone(r.Data)}
	m := r.Msg
	if m == nil {
		return l
	}
	l.Seq, l.Subject = m.Seq, record.HeaderText(m.Subject)
	if l.File, l.Line = r.Place(); k.Time {
		l.Time = m.Time.UTC()
	}
	if old != nil {
		l.Replays, l.File, l.Line, l.Element = old.ID, old.File, old.Line, l.Element+max(old.Element-1, 0)
		if old.Timeless {
			l.Time = time.Time{}
		}
	}
	textHeader, _ := record.TextHeader()
	for name, values := range m.Header {
		kept := old != nil && name != textHeader // what the old letter had
		if name == record.StylesHeader || containsFold(k.Headers, name) || mayKeep(name) && (kept || !m.IsPack() && (k.AllHeaders || describesBody(name))) {
			l.setHeader(name, values...)
		}
	}
	if encoding := m.Encoding(); encoding != "" && r.Rejected != "" && len(r.Data) == len(m.Data) {
		l.setHeader(record.EncodingHeader, encoding) // it could not be expanded
	}
	for _, name := range k.Headers {
		if l.File == "" && !l.hasHeader(name) && (old == nil || containsFold(k.NeedsHeaders, name)) {
			l.setHeader(name)
		}
	}
	return l
}

// mayKeep reports whether a header can be kept though the spec does not name it.
func mayKeep(name string) bool {
	switch strings.ToLower(name) {
	case "authorization", "proxy-authorization", "cookie":
		return false
	case "content-encoding": // the record is kept as it was read, not as it travelled
		return false
	}
	return true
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

// Lacks says why a letter of the named pipeline cannot be replayed as it is, and what to do.
// It returns "" if it can. Mended says that its data, time or headers are not the stored ones.
func (k Keeper) Lacks(l *Letter, pipeline string, mended bool) string {
	discard := func(what string) string {
		return fmt.Sprintf("%s is no record; settle it with `millrace dead-letters %s --discard --id ID`", what, pipeline)
	}
	add := func(what, how string) string {
		return fmt.Sprintf("the pipeline reads %s, which was not kept; add %s to the letter's line, and give that to `millrace replay %s -`", what, how, pipeline)
	}
	switch {
	case l.Stage != k.Stage:
		return discard("an invalid FileResult")
	case l.Seq == 0:
		return discard("a timer or an output")
	case !mended && l.File != "" && strings.Contains(l.Reason, "are kept here"):
		return fmt.Sprintf("only the start of a record that is too large was kept; put a smaller record in its line's data, and give that to `millrace replay %s -`", pipeline)
	case k.Windows && !mended && strings.HasPrefix(l.Reason, "late"):
		return fmt.Sprintf("a late record's windows stay closed; mend its time and give its line to `millrace replay %[1]s -`, "+
			"or settle it with `millrace dead-letters %[1]s --reason late: --discard`", pipeline)
	case l.Time.IsZero() && k.NeedsTime:
		return add("the message's time", `"time":"2026-03-04T10:00:00Z"`)
	}
	for _, name := range k.NeedsHeaders {
		// The records of a file have no headers to lose.
		if l.File == "" && !describesBody(name) && !l.hasHeader(name) {
			return add("the header "+name, fmt.Sprintf(`"headers":{%q:["VALUE"]}, or [] for none,`, name))
		}
	}
	return ""
}
