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
}

func newTimeReader(times Times) (r timeReader, err error) {
	if r.given, err = record.NewTimeParser(times.Format, times.Zone); err != nil {
		return r, err
	}
	if r.usual, err = record.NewTimeParser("", times.Zone); err != nil {
		return r, err
	}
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

// day returns the date that the zone's calendar shows at t, as midnight in UTC.
func (r timeReader) day(t time.Time) time.Time {
	year, month, day := t.In(r.zone).Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

// isMidnight reports whether t starts a day in the zone.
func (r timeReader) isMidnight(t time.Time) bool { return !r.day(t).Equal(r.day(t.Add(-1))) }
