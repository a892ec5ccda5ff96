package record

import (
	"bytes"
	"errors"
	"strconv"
	"time"
)

// parseEpoch takes plain decimal text. With no format its size gives its unit,
// which is right for any time from March 1973 to the year 5138.
func (p *TimeParser) parseEpoch(number []byte) (time.Time, error) {
	digits, negative := bytes.CutPrefix(number, []byte{'-'})
	whole, fraction, _ := bytes.Cut(digits, []byte{'.'})
	unit := p.unit
	if unit == 0 {
		if isCompactDate(number) {
			return time.Time{}, errors.New("may be a date or an epoch time; say which with --time-format, such as %Y%m%d or unix")
		}
		unit = time.Second
		for size := 11; len(whole) > size && unit > time.Nanosecond; size += 3 {
			unit /= 1000
		}
	}
	n, err := strconv.ParseInt(string(whole), 10, 64)
	perSecond := int64(time.Second / unit)
	if err != nil || n/perSecond > 1<<40 {
		return time.Time{}, errors.New("is too large for an epoch time")
	}
	seconds, nanos := n/perSecond, n%perSecond*int64(unit)+int64(billionths(fraction))/perSecond
	if negative {
		seconds, nanos = -seconds, -nanos
	}
	return time.Unix(seconds, nanos), nil
}

// isCompactDate reports whether a number looks like 20260304, alone or with a
// time. As an epoch time it would lie before 1977 or after 2500.
func isCompactDate(b []byte) bool {
	if len(b) != 8 && len(b) != 12 && len(b) != 14 && len(b) != 17 || digitsEnd(b, 0) != len(b) {
		return false
	}
	century, month, day := twoDigits(b, 0), twoDigits(b, 4), twoDigits(b, 6)
	return (century == 19 || century == 20) && month >= 1 && month <= 12 && day >= 1 && day <= 31
}
