package record

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/itchyny/timefmt-go"
)

// timeLayout is a --time-format in strftime style. The parsing is timefmt's;
// this type refuses what that library would read wrongly without a word: 31
// February, a two-digit year for %Y, and a zone's abbreviation as UTC.
type timeLayout struct {
	format    string
	hasDay    bool
	hasOffset bool
	hasZone   bool // by its abbreviation
	fraction  bool
}

func newTimeLayout(format string) (*timeLayout, error) {
	l := &timeLayout{}
	l.format = regexp.MustCompile(`%[-_0]?(?::*z|[1-9]?[Nf]|.)`).ReplaceAllStringFunc(format, l.note)
	sample := time.Date(2026, time.November, 23, 0, 0, 0, 0, time.UTC)
	if t, err := l.parse(timefmt.Format(sample, l.format), time.UTC); err != nil || t.Year() != sample.Year() || t.Month() != sample.Month() {
		return nil, errors.New("it must be in strftime style and hold the year, such as %d/%m/%Y %H:%M:%S, or be unix, unix_ms, unix_us or unix_ns")
	}
	if strings.Contains(l.format, "%I") && !strings.Contains(strings.ToLower(l.format), "%p") {
		return nil, errors.New("%I needs %p to tell morning from afternoon; for hours up to 23 use %H")
	}
	return l, nil
}

// note takes account of one directive, and returns it as timefmt spells it.
func (l *timeLayout) note(directive string) string {
	letter := directive[len(directive)-1]
	switch letter {
	case 'z':
		l.hasOffset = true
		return "%z"
	case 's':
		l.hasOffset = true
	case 'Z', '+':
		l.hasZone = true
	case 'f', 'L', 'N':
		l.fraction = true
		return "%f"
	case 'd', 'e', 'F', 'D', 'x', 'c', 'v':
		l.hasDay = true
	}
	return "%" + strings.TrimLeft(directive[1:], "-_0")
}

func (l *timeLayout) parse(text string, zone *time.Location) (time.Time, error) {
	t, err := timefmt.ParseInLocation(text, l.format, time.UTC)
	if err != nil && l.fraction {
		t, err = timefmt.ParseInLocation(cutToMicroseconds(text), l.format, time.UTC)
	}
	switch {
	case err != nil:
		return time.Time{}, errors.New("does not fit --time-format")
	case t.Year() < 1000:
		return time.Time{}, errors.New("has no four-digit year; for two digits put %y in --time-format")
	case l.overflowed(text, t):
		return time.Time{}, errors.New("is a day that its month does not have")
	case l.hasOffset:
		return t, nil
	}
	wall := time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC)
	if !l.hasZone {
		return inZone(wall, zone), nil
	}
	name, _ := t.Zone()
	if offset, ok := readOffset([]byte(name)); ok {
		return wall.Add(-time.Duration(offset) * time.Second), nil
	}
	// An abbreviation means something only within a zone: there are three ISTs.
	const day = 24 * time.Hour
	for _, away := range []time.Duration{0, -day, day, -183 * day} {
		if known, offset := wall.Add(away).In(zone).Zone(); known == name {
			return wall.Add(-time.Duration(offset) * time.Second), nil
		}
	}
	return time.Time{}, fmt.Errorf("is in the zone %s; name the place that uses it with --timezone", excerpt(name))
}

// overflowed reports whether t is early in a month only because text names a
// day beyond the end of the month before. If so, text holds that day's number,
// and with 28 in its place it gives the 28th.
func (l *timeLayout) overflowed(text string, t time.Time) bool {
	if !l.hasDay || t.Day() > 3 {
		return false
	}
	written := daysIn(t.Year(), int(t.Month())-1) + t.Day()
	if written > 31 {
		return false
	}
	if l.fraction {
		text = cutToMicroseconds(text)
	}
	for i := range len(text) - 1 {
		if twoDigits([]byte(text[i:i+2]), 0) != written {
			continue
		}
		other, err := timefmt.ParseInLocation(text[:i]+"28"+text[i+2:], l.format, time.UTC)
		if err == nil && other.Day() == 28 {
			return true
		}
	}
	return false
}

// cutToMicroseconds drops the digits of a fraction that %f cannot read.
func cutToMicroseconds(text string) string {
	const kept = 6
	b := []byte(text)
	for i, c := range b {
		if c == '.' || c == ',' {
			if end := digitsEnd(b, i+1); end > i+1+kept {
				return text[:i+1+kept] + text[end:]
			}
		}
	}
	return text
}
