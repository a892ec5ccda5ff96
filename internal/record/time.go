package record

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Zones must work in an image that holds only the binary.
)

// TimeParser reads event times. It is safe for concurrent use.
type TimeParser struct {
	zone   *time.Location
	unit   time.Duration // of an epoch number, if the format names one
	layout *timeLayout   // if the format is in strftime style
}

// NewTimeParser returns a parser for a --time-format and a --timezone. The
// format is empty for the forms that need none, one of unix, unix_ms, unix_us
// and unix_ns, or in strftime style. The zone, for times that name none, is
// empty for UTC, an IANA name or an offset.
func NewTimeParser(format, zone string) (*TimeParser, error) {
	location, err := LoadZone("timezone", zone)
	if err != nil {
		return nil, err
	}
	p := &TimeParser{zone: location}
	switch format {
	case "":
	case "unix", "unix_s", "%s":
		p.unit = time.Second
	case "unix_ms":
		p.unit = time.Millisecond
	case "unix_us":
		p.unit = time.Microsecond
	case "unix_ns":
		p.unit = time.Nanosecond
	default:
		if p.layout, err = newTimeLayout(format); err != nil {
			return nil, fmt.Errorf("--time-format %q: %w", format, err)
		}
	}
	return p, nil
}

// LoadZone returns the zone that a flag names: UTC for none, an IANA name or an offset.
func LoadZone(flag, name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	if offset, ok := readOffset([]byte(name)); ok {
		return time.FixedZone(name, offset), nil
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("--%s %q is not a known zone; use a name such as Europe/Paris or an offset such as +02:00", flag, name)
	}
	return location, nil
}

// Parse returns the time that v holds, in UTC and within the years 1 to 9999,
// which is more than UnixNano can express. An error does not name the field.
func (p *TimeParser) Parse(v Value) (time.Time, error) {
	if v.Kind != String && v.Kind != Number {
		return time.Time{}, fmt.Errorf("the time is %s", v.Kind)
	}
	t, err := p.parse(v)
	if err == nil {
		const year1, year10000 = -62135596800, 253402300800
		if s := t.Unix(); s >= year1 && s < year10000 {
			return t.UTC(), nil
		}
		err = errors.New("is outside the years 1 to 9999")
	}
	return time.Time{}, fmt.Errorf("%s %w", v.Excerpt(), err)
}

func (p *TimeParser) parse(v Value) (time.Time, error) {
	text := bytes.TrimSpace(v.Text(nil))
	if p.layout != nil {
		return p.layout.parse(string(text), p.zone)
	}
	if p.unit == 0 {
		if t, ok := p.parseISO(text); ok {
			return t, nil
		}
	}
	var room [32]byte
	if isPlainDecimal(text) {
		return p.parseEpoch(text)
	} else if _, ok := ParseNumeral(text, Plain); ok {
		if number, err := v.AppendNumber(room[:0], Plain); err == nil {
			return p.parseEpoch(number)
		}
	}
	if p.unit != 0 {
		return time.Time{}, errors.New("is not a number, which --time-format asks for")
	}
	return p.parseNamed(string(text))
}

// parseISO reads RFC 3339 and its common relatives: a space for the T, slashes
// in the date, and no seconds, zone or time at all.
func (p *TimeParser) parseISO(b []byte) (time.Time, bool) {
	if len(b) < 10 || b[4] != b[7] || b[4] != '-' && b[4] != '/' {
		return time.Time{}, false
	}
	century, year, month, day := twoDigits(b, 0), twoDigits(b, 2), twoDigits(b, 5), twoDigits(b, 8)
	var hour, minute, second, nanos int
	i := 10
	if c := at(b, i); (c == 'T' || c == 't' || c == ' ') && at(b, 13) == ':' {
		hour, minute, i = twoDigits(b, 11), twoDigits(b, 14), 16
		if at(b, i) == ':' {
			second, i = twoDigits(b, 17), 19
			if c := at(b, i); (c == '.' || c == ',') && isDigit(at(b, i+1)) {
				end := digitsEnd(b, i+1)
				nanos, i = billionths(b[i+1:end]), end
			}
		}
	}
	if century|year|month|day|hour|minute|second < 0 {
		return time.Time{}, false
	}
	year += century * 100
	if month < 1 || month > 12 || day < 1 || day > 28 && day > daysIn(year, month) || hour > 23 || minute > 59 || second > 60 {
		return time.Time{}, false
	}
	// A leap second stays in its minute, and so in its day.
	wall := time.Date(year, time.Month(month), day, hour, minute, min(second, 59), nanos, time.UTC)
	if i == len(b) {
		return inZone(wall, p.zone), true
	}
	offset, ok := readOffset(b[i:])
	// What follows a date alone, as in 2026-03-04-05, may well be an hour.
	ok = ok && (i > len(time.DateOnly) || len(b) > len("2026-03-04-0500") || b[i] == 'Z')
	return wall.Add(-time.Duration(offset) * time.Second), ok
}

// twoDigits returns the number at i, or -1.
func twoDigits(b []byte, i int) int {
	if !isDigit(at(b, i)) || !isDigit(at(b, i+1)) {
		return -1
	}
	return int(b[i]-'0')*10 + int(b[i+1]-'0')
}

// billionths reads the digits after a decimal point, as far as the ninth.
func billionths(digits []byte) int {
	n := 0
	for i := range 9 {
		if n *= 10; i < len(digits) {
			n += int(digits[i] - '0')
		}
	}
	return n
}

func daysIn(year, month int) int {
	return time.Date(year, time.Month(month+1), 0, 0, 0, 0, 0, time.UTC).Day()
}

// readOffset reads Z, UTC, GMT, +hh, +hhmm or +hh:mm, and returns the seconds
// east of Greenwich. A zone's name may follow an offset, as Go and Java print it.
func readOffset(b []byte) (seconds int, ok bool) {
	if at(b, 0) == ' ' {
		b = b[1:]
	}
	switch string(b) {
	case "Z", "z", "UTC", "GMT", "utc", "Z[UTC]":
		return 0, true
	}
	hours, minutes, i := twoDigits(b, 1), 0, 3
	if at(b, i) == ':' {
		minutes, i = twoDigits(b, 4), 6
	} else if isDigit(at(b, i)) {
		minutes, i = twoDigits(b, 3), 5
	}
	if hours < 0 || hours > 23 || minutes < 0 || minutes > 59 || b[0] != '+' && b[0] != '-' {
		return 0, false
	}
	if seconds = hours*3600 + minutes*60; b[0] == '-' {
		seconds = -seconds
	}
	name := b[i:]
	return seconds, len(name) == 0 || name[0] == '[' && name[len(name)-1] == ']' ||
		name[0] == ' ' && len(name) >= 4 && len(bytes.Trim(name[1:], "ABCDEFGHIJKLMNOPQRSTUVWXYZ")) == 0
}

// inZone returns the moment at which the zone's clocks show what wall shows in
// UTC. Where the clocks change, the offset from before the change holds: a time
// that comes twice is the first, and one that is skipped lies after the gap.
func inZone(wall time.Time, zone *time.Location) time.Time {
	if zone == time.UTC {
		return wall
	}
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offsetAt(wall.Add(-24*time.Hour)), offsetAt(wall.Add(24*time.Hour))
	if before != after && offsetAt(wall.Add(-before)) != before && offsetAt(wall.Add(-after)) == after {
		return wall.Add(-after)
	}
	return wall.Add(-before)
}

// parseNamed reads the forms that can be read in one way only, though they are
// not RFC 3339: the common log format, e-mail and HTTP dates, basic ISO 8601.
func (p *TimeParser) parseNamed(text string) (time.Time, error) {
	bare := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	for _, layout := range [...]string{
		"2/Jan/2006:15:04:05 -0700",
		"Mon, 2 Jan 2006 15:04:05 -0700",
		"Mon, 2 Jan 2006 15:04:05 GMT",
		"Mon, 2 Jan 2006 15:04:05 UTC",
		"Mon Jan _2 15:04:05 -0700 2006",
		"20060102T150405Z0700",
	} {
		if t, err := time.ParseInLocation(layout, bare, time.UTC); err == nil {
			return t, nil
		}
	}
	for _, layout := range [...]string{
		"2/Jan/2006:15:04:05", "20060102T150405",
		"2006-1-2 15:04:05", "2006-1-2 15:04", "2006-1-2",
		"2006/1/2 15:04:05", "2006/1/2 15:04", "2006/1/2",
	} {
		if wall, err := time.ParseInLocation(layout, bare, time.UTC); err == nil {
			return inZone(wall, p.zone), nil
		}
	}
	b := []byte(text)
	first := digitsEnd(b, 0)
	second := digitsEnd(b, first+1)
	if c := at(b, first); first >= 1 && first <= 2 && (c == '/' || c == '.' || c == '-') && at(b, second) == c {
		return time.Time{}, fmt.Errorf("may have the day or the month first; say which with --time-format, such as %%d%[1]c%%m%[1]c%%Y or %%m%[1]c%%d%[1]c%%Y", c)
	}
	for _, form := range [...][2]string{{"2 Jan 2006", "%d %b %Y"}, {"2 January 2006", "%d %B %Y"}, {"2-Jan-2006", "%d-%b-%Y"}, {"Jan 2, 2006", "%b %d, %Y"}, {"January 2, 2006", "%B %d, %Y"}} {
		if _, err := time.Parse(form[0], text); err == nil {
			return time.Time{}, fmt.Errorf("needs --time-format '%s'", form[1])
		}
	}
	return time.Time{}, errors.New("is not a time in a known form; give its form with --time-format")
}
