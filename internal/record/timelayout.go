package record

import (
	"errors"
	"time"

	"github.com/itchyny/timefmt-go"
)

// timeLayout is a --time-format in strftime style.
type timeLayout struct {
	format string
}

func newTimeLayout(format string) (*timeLayout, error) {
	l := &timeLayout{format: format}
	sample := time.Date(2026, time.November, 23, 0, 0, 0, 0, time.UTC)
	if t, err := l.parse(timefmt.Format(sample, format), time.UTC); err != nil || !t.Equal(sample) {
		return nil, errors.New("it must give the year, month and day in strftime style, such as %d/%m/%Y %H:%M:%S, or be unix, unix_ms, unix_us or unix_ns")
	}
	return l, nil
}

func (l *timeLayout) parse(text string, zone *time.Location) (time.Time, error) {
	t, err := timefmt.ParseInLocation(text, l.format, zone)
	if err != nil {
		return time.Time{}, errors.New("does not fit --time-format")
	}
	return t, nil
}
