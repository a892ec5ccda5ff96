package format

import (
	"time"

	"github.com/millrace/millrace/internal/record"
)

// Times says how to read timestamp and date columns: --time, --time-format and --timezone.
type Times struct{ Field, Format, Zone string }

// timeReader reads a time in the form that was given, or in one that needs none.
type timeReader struct {
	given, usual *record.TimeParser
	zone         *time.Location
	formatted    bool // there is a --time-format
}

func newTimeReader(times Times) (r timeReader, err error) {
	if r.given, err = record.NewTimeParser(times.Format, times.Zone); err != nil {
		return r, err
	}
	if r.usual, err = record.NewTimeParser("", times.Zone); err != nil {
		return r, err
	}
	r.formatted = times.Format != ""
	r.zone, err = record.LoadZone("timezone", times.Zone)
	return r, err
}

// parse tries --time-format first only for the field that it describes.
func (r timeReader) parse(v record.Value, isEventTime bool) (time.Time, error) {
	first, second := r.usual, r.given
	if isEventTime {
		first, second = second, first
	}
	t, err := first.Parse(v)
	if err != nil {
		if t, err := second.Parse(v); err == nil {
			return t, nil
		}
	}
	return t, err
}

// dayBytes is the length of `"2026-03-04T`.
const dayBytes = 12

// timeOfDay returns the microseconds since midnight of a JSON string such as
// "2026-03-04T10:20:30.5Z". It reports false for any other spelling, and does not check the day.
func timeOfDay(raw []byte) (micros int64, ok bool) {
	if len(raw) < len(`"2026-03-04T10:20:30Z"`) || raw[5] != '-' || raw[8] != '-' || raw[11] != 'T' ||
		raw[14] != ':' || raw[17] != ':' || string(raw[len(raw)-2:]) != `Z"` {
		return 0, false
	}
	for _, part := range [...]struct{ at, most int64 }{{12, 23}, {15, 59}, {18, 59}} {
		tens, ones := int64(raw[part.at]-'0'), int64(raw[part.at+1]-'0')
		if ones > 9 || 10*tens+ones > part.most {
			return 0, false
		}
		micros = 60*micros + 10*tens + ones
	}
	micros *= 1e6
	fraction := raw[20 : len(raw)-2]
	if len(fraction) == 0 {
		return micros, true
	}
	for i, c := range fraction[1:] {
		if c-'0' > 9 {
			return 0, false
		} else if i < 6 {
			micros += int64(c-'0') * powersOfTen[5-i]
		}
	}
	return micros, fraction[0] == '.' && len(fraction) > 1
}

// day returns the date that the zone's calendar shows at t, as midnight in UTC.
func (r timeReader) day(t time.Time) time.Time {
	year, month, day := t.In(r.zone).Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

// isMidnight reports whether t starts a day in the zone.
func (r timeReader) isMidnight(t time.Time) bool { return !r.day(t).Equal(r.day(t.Add(-1))) }
