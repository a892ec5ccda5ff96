package spec

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as 1048576, 1MiB or 1 MB.
type Size int64

// Set parses a size.
func (s *Size) Set(text string) error {
	// humanize drops commas, which would read "1,5GB" as 15 GB.
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("want a size such as 128MiB or 1.5GB")
	}
	*s = Size(n)
	return nil
}

// String gives the size exactly, in the largest unit that divides it.
func (s *Size) String() string {
	n, unit := int64(*s), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}

// Type names the value in help texts.
func (*Size) Type() string { return "size" }

// duration is a time.Duration that may also be written in days.
type duration time.Duration

func (d *duration) Set(text string) error {
	text, scale := strings.ReplaceAll(text, " ", ""), time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && !strings.ContainsAny(days, "hms") {
		text, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 || parsed > math.MaxInt64/scale {
		return errors.New("want a duration with its unit, such as 500ms, 10s, 5m, 1h or 7d")
	}
	*d = duration(parsed * scale)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }

// percent is written as 1.5 or 1.5%.
type percent float64

func (p *percent) Set(text string) error {
	n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil || !(n > 0 && n <= 100) {
		return errors.New("want a percentage above 0 and up to 100, such as 1%")
	}
	*p = percent(n)
	return nil
}

func (p *percent) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }
func (*percent) Type() string     { return "percent" }

// count is a positive decimal number: unlike pflag's int, 010 is ten.
type count int

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return errors.New("want a whole number of at least 1")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "int" }

// commaList is a list with commas between its items. A repeated flag adds to it.
type commaList struct {
	text  *string
	given []string
	last  string
}

func (l *commaList) Set(text string) error {
	if text != "" && !slices.Contains(l.given, text) {
		l.given = append(l.given, text)
	}
	*l.text, l.last = strings.Join(l.given, ","), text
	return nil
}

func (l *commaList) String() string { return *l.text }
func (*commaList) Type() string     { return "string" }
