package naming

import (
	"fmt"
	"strings"
	"time"
)

func parseDirective(text string) ([]piece, error) {
	switch text {
	case "%%":
		return []piece{{text: "%"}}, nil
	case "%F":
		return []piece{{directive: 'Y'}, {text: "-"}, {directive: 'm'}, {text: "-"}, {directive: 'd'}}, nil
	case "%Y", "%y", "%m", "%d", "%j", "%H", "%M", "%S", "%G", "%V":
		return []piece{{directive: text[1]}}, nil
	}
	return nil, fmt.Errorf("%q is not a time directive; use %%Y %%y %%m %%d %%F %%j %%G %%V %%H %%M %%S, or %%%% for a percent sign", text)
}

func appendTime(dst []byte, directive byte, t time.Time) []byte {
	var n int
	switch directive {
	case 'Y':
		return appendPadded(dst, t.Year(), 4)
	case 'G':
		n, _ = t.ISOWeek()
		return appendPadded(dst, n, 4)
	case 'j':
		return appendPadded(dst, t.YearDay(), 3)
	case 'y':
		n = t.Year() % 100
	case 'm':
		n = int(t.Month())
	case 'V':
		_, n = t.ISOWeek()
	case 'd':
		n = t.Day()
	case 'H':
		n = t.Hour()
	case 'M':
		n = t.Minute()
	case 'S':
		n = t.Second()
	}
	return append(dst, byte('0'+n/10), byte('0'+n%10))
}

// Period is a folder that is named by time, and when that time is over.
type Period struct {
	Folder string
	End    time.Time
}

// Periods returns the folders that are named by time among destination and its
// parents, outermost first. destination is what Append gave for time t. A folder
// whose name comes round again, as that of "hour=%H" does, is left out.
func (d *Destination) Periods(destination string, t time.Time) []Period {
	names := strings.Split(destination, "/")
	if !d.timed || len(names) != len(d.folders) {
		return nil
	}
	var periods []Period
	for i := range names {
		if end, ok := periodEnd(d.folders[:i+1], d.wall(t)); ok {
			periods = append(periods, Period{strings.Join(names[:i+1], "/"), d.reaches(end)})
		}
	}
	return periods
}

// wall returns what the zone's clocks show at t, as a time in UTC.
func (d *Destination) wall(t time.Time) time.Time {
	_, offset := t.In(d.zone()).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// reaches returns the moment from which the zone's clocks show wall or later, for
// good. Where they are set back, a folder's time comes twice and is over the second time.
func (d *Destination) reaches(wall time.Time) time.Time {
	by := func(near time.Time) time.Time { return wall.Add(near.Sub(d.wall(near))) }
	first, last := by(wall.Add(-24*time.Hour)), by(wall.Add(24*time.Hour))
	if first.After(last) {
		first, last = last, first
	}
	if d.wall(last.Add(-1)).Before(wall) {
		return last
	}
	return first
}

// periodEnd goes by a wall clock. It follows the directives from the year down to the first that is
// missing: "%Y/%H" gets records until the year is over.
func periodEnd(folders [][]piece, t time.Time) (time.Time, bool) {
	var has [256]bool
	for _, folder := range folders {
		for _, p := range folder {
			has[p.directive] = true
		}
	}
	year, month, day := t.Date()
	date := func(year int, month time.Month, day int) (time.Time, bool) {
		return time.Date(year, month, day, 0, 0, 0, 0, time.UTC), true
	}
	hasYear := has['Y'] || has['y']
	switch {
	case hasYear && (has['j'] || has['m'] && has['d']):
		length := 24 * time.Hour
		switch {
		case has['H'] && has['M'] && has['S']:
			length = time.Second
		case has['H'] && has['M']:
			length = time.Minute
		case has['H']:
			length = time.Hour
		}
		return t.Truncate(length).Add(length), true
	case has['G'] && has['V']:
		return date(year, month, day+7-(int(t.Weekday())+6)%7)
	case hasYear && has['m']:
		return date(year, month+1, 1)
	case hasYear:
		return date(year+1, time.January, 1)
	}
	return time.Time{}, false
}
