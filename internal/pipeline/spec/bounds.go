package spec

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// StartNew is the --start that reads only what comes after the create.
const StartNew = "new"

// Bound is a place in a source: a sequence, or the time at which messages were stored.
// The zero Bound is neither.
type Bound struct {
	Seq  uint64
	Time time.Time
}

// ParseBound reads a sequence or an RFC 3339 time.
func ParseBound(text string) (b Bound, ok bool) {
	if seq, err := strconv.ParseUint(text, 10, 63); err == nil {
		return Bound{Seq: seq}, seq > 0
	}
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	return Bound{Time: t.UTC()}, err == nil && !t.IsZero()
}

func (b Bound) String() string {
	if b.Seq > 0 {
		return strconv.FormatUint(b.Seq, 10)
	}
	return b.Time.Format(time.RFC3339Nano)
}

// normalizeBounds gives --start and --stop one spelling each, and "all" none.
func (s *Spec) normalizeBounds() error {
	const forms = "a sequence from 1 on, or a time with its zone, such as 2026-03-04T10:00:00Z"
	start, isBound := ParseBound(strings.TrimSpace(s.Start))
	switch word := strings.ToLower(strings.TrimSpace(s.Start)); {
	case word == "all" || word == "":
		s.Start = ""
	case word == StartNew:
		s.Start = word
	case isBound:
		s.Start = start.String()
	default:
		return fmt.Errorf("--start %q: give all, new, %s", s.Start, forms)
	}
	if s.Stop == "" {
		return nil
	}
	stop, isBound := ParseBound(strings.TrimSpace(s.Stop))
	if !isBound {
		return fmt.Errorf("--stop %q: give %s", s.Stop, forms)
	}
	if s.Stop = stop.String(); stop.Seq > 0 && stop.Seq < start.Seq || stop.Seq == 0 && !start.Time.IsZero() && !stop.Time.After(start.Time) {
		return fmt.Errorf("--stop %s leaves nothing to read from --start %s", s.Stop, s.Start)
	}
	return nil
}
