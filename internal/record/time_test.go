package record

import (
	"strings"
	"testing"
	"time"
)

func newTimeParser(t testing.TB, format, zone string) *TimeParser {
	t.Helper()
	p, err := NewTimeParser(format, zone)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTimes(t *testing.T) {
	const paris = "Europe/Paris"
	for _, c := range []struct{ format, zone, text, want string }{
		{"", "", "2026-03-04T10:15:30Z", "2026-03-04T10:15:30Z"},
		{"", paris, "2026-03-04t10:15:30.1234567891z", "2026-03-04T10:15:30.123456789Z"},
		{"", paris, "2026-03-04T00:15:30+05:30", "2026-03-03T18:45:30Z"},
		{"", "", "2026-03-04 10:15:30,5-0800", "2026-03-04T18:15:30.5Z"},
		{"", "", "2026-03-04 10:15:30+01", "2026-03-04T09:15:30Z"},
		{"", "", "2026-03-04 10:15:30 +0100 CET", "2026-03-04T09:15:30Z"},
		{"", "", "2026-03-04T10:15+01:00[Europe/Paris]", "2026-03-04T09:15:00Z"},
		{"", paris, "2026-03-04 10:15:30 UTC", "2026-03-04T10:15:30Z"},
		{"", "", " 2026/03/04 10:15 ", "2026-03-04T10:15:00Z"},
		{"", "", "2026-3-4 9:05", "2026-03-04T09:05:00Z"},
		{"", "", "2024-02-29", "2024-02-29T00:00:00Z"},
		{"", "", "2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"},
		{"", "", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59Z"},
		{"", paris, "2026-07-04", "2026-07-03T22:00:00Z"},
		{"", "-03:30", "2026-03-04 10:00:00", "2026-03-04T13:30:00Z"},
		{"", paris, "2026-03-29 02:30:00", "2026-03-29T01:30:00Z"},
		{"", paris, "2026-03-29 03:00:00", "2026-03-29T01:00:00Z"},
		{"", paris, "2026-10-25 02:30:00", "2026-10-25T00:30:00Z"},
		{"", paris, "2026-10-25 03:00:00", "2026-10-25T02:00:00Z"},
		{"", "America/New_York", "2026-11-01 01:30:00", "2026-11-01T05:30:00Z"},
		{"", paris, "1772619330", "2026-03-04T10:15:30Z"},
		{"", "", "1772619330.25", "2026-03-04T10:15:30.25Z"},
		{"", "", "1772619330123", "2026-03-04T10:15:30.123Z"},
		{"", "", "1772619330123.5", "2026-03-04T10:15:30.1235Z"},
		{"", "", "1772619330123456", "2026-03-04T10:15:30.123456Z"},
		{"", "", "1772619330123456789", "2026-03-04T10:15:30.123456789Z"},
		{"", "", "1.77261933E12", "2026-03-04T10:15:30Z"},
		{"", "", "-1.5", "1969-12-31T23:59:58.5Z"},
		{"", "", "[04/Mar/2026:10:15:30 -0700]", "2026-03-04T17:15:30Z"},
		{"", paris, "Wed, 04 Mar 2026 10:15:30 GMT", "2026-03-04T10:15:30Z"},
		{"", "", "20260304T101530Z", "2026-03-04T10:15:30Z"},
		{"unix_ms", "", "1500", "1970-01-01T00:00:01.5Z"},
		{"unix", "", "20260304", "1970-08-23T11:51:44Z"},
		{"%Y%m%d", "", "20260304", "2026-03-04T00:00:00Z"},
		{"%d/%m/%Y", "", "03/04/2026", "2026-04-03T00:00:00Z"},
		{"%m/%d/%Y", paris, "3/4/2026", "2026-03-03T23:00:00Z"},
		{"%d/%m/%Y %H:%M", "", "01/03/2029 10:29", "2029-03-01T10:29:00Z"},
		{"%-d %b %y %I:%M %p", "", "4 mar 26 12:05 am", "2026-03-04T00:05:00Z"},
		{"%F %T.%N%:z", paris, "2026-03-04 10:15:30.123456789+02:00", "2026-03-04T08:15:30.123456Z"},
		{"%F %R %Z", paris, "2026-10-25 02:30 CET", "2026-10-25T01:30:00Z"},
		{"%F %R %Z", paris, "2026-10-25 02:30 CEST", "2026-10-25T00:30:00Z"},
		{"%F %R %Z", paris, "2026-10-25 02:30 GMT", "2026-10-25T02:30:00Z"},
	} {
		values := []Value{StringValue(c.text)}
		if numberEnd([]byte(c.text), 0) == len(c.text) {
			values = append(values, Value{Number, []byte(c.text)})
		}
		for _, v := range values {
			got, err := newTimeParser(t, c.format, c.zone).Parse(v)
			if err != nil || got.Format(time.RFC3339Nano) != c.want {
				t.Errorf("%s as %q in %q = %s, %v; want %s", v.Raw, c.format, c.zone, got, err, c.want)
			}
		}
	}
}

func TestTimesThatAreNotGuessed(t *testing.T) {
	for _, c := range []struct{ format, text, reason string }{
		{"", "03/04/2026", "%d/%m/%Y or %m/%d/%Y"},
		{"", "25.12.2026 10:00", "%d.%m.%Y"},
		{"", "20260304", "a date or an epoch time"},
		{"", "20260304101530", "a date or an epoch time"},
		{"", "2026-02-29", "not a time"},
		{"", "2026-03-04-05", "not a time"},
		{"", "2026-03-04T24:00:00Z", "not a time"},
		{"", "2026-03-04 10:15:30 PM", "not a time"},
		{"", "2026-03-04 10:15:30 EST", "not a time"},
		{"", "", "not a time"},
		{"", "0000-01-01", "outside the years"},
		{"", "1e30", "too large"},
		{"unix", "1772619330123", "too large"},
		{"unix", "2026-03-04", "not a number"},
		{"%d/%m/%Y", "12/25/2026", "does not fit"},
		{"%d/%m/%Y", "31/04/2026", "its month does not have"},
		{"%Y%m%d", "20260229", "its month does not have"},
		{"%d/%m/%Y", "03/04/26", "four-digit year"},
		{"%F %R %Z", "2026-03-04 10:15 EST", "--timezone"},
	} {
		_, err := newTimeParser(t, c.format, "").Parse(StringValue(c.text))
		wantError(t, err, c.reason)
	}
	_, err := newTimeParser(t, "", "").Parse(Value{})
	wantError(t, err, "the time is missing")
}

func TestBadTimeSettings(t *testing.T) {
	for _, format := range []string{"2006-01-02", "dd/MM/yyyy", "%d/%m", "%Y-%M-%d", "%F %Q", "%F %", "%F %I:%M"} {
		_, err := NewTimeParser(format, "")
		wantError(t, err, "--time-format")
	}
	for _, zone := range []string{"Local", "Paris", "+25:00"} {
		_, err := NewTimeParser("", zone)
		wantError(t, err, "--timezone")
	}
}

func FuzzTime(f *testing.F) {
	for _, text := range []string{"2026-03-04T10:15:30.5+01:00", "2026-03-04 10:15 +0100 CET", "1772619330.5", "31/04/2026", "04/Mar/2026:10:15:30 +0000", "1e9"} {
		f.Add(text, "%d/%m/%Y")
	}
	auto, dayFirst := newTimeParser(f, "", "Europe/Paris"), newTimeParser(f, "%d/%m/%Y", "")
	f.Fuzz(func(t *testing.T, text, format string) {
		v := StringValue(text)
		// time.Parse takes more than RFC 3339: one-digit hours, and offsets of 24:60.
		if want, err := time.Parse(time.RFC3339Nano, text); err == nil && want.Format(time.RFC3339Nano) == text &&
			want.Year() > 1 && want.Year() < 9999 && !strings.Contains(text[19:], "24:") {
			if got, err := auto.Parse(v); err != nil || !got.Equal(want) {
				t.Fatalf("%q = %s, %v; want %s", text, got, err, want)
			}
		}
		if got, err := dayFirst.Parse(v); err == nil {
			if want, err := time.Parse("2/1/2006", strings.TrimSpace(text)); err != nil || !got.Equal(want) {
				t.Fatalf("%q = %s; want %s, %v", text, got, want, err)
			}
		}
		parsers := []*TimeParser{auto}
		if custom, err := NewTimeParser(format, ""); err == nil {
			parsers = append(parsers, custom)
		}
		for _, p := range parsers {
			if got, err := p.Parse(v); err == nil && (got.Year() < 1 || got.Year() > 9999 || got.Location() != time.UTC) {
				t.Fatalf("%q = %s", text, got)
			}
		}
	})
}

func BenchmarkTime(b *testing.B) {
	p := newTimeParser(b, "", "")
	for name, v := range map[string]Value{"rfc3339": StringValue("2026-03-04T10:15:30.123Z"), "epoch": {Number, []byte("1772619330123")}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.Parse(v); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
