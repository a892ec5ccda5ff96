package naming_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
)

func styled(t *testing.T, template, zone string) *naming.Destination {
	t.Helper()
	d, err := naming.ParseDestination(template)
	if err != nil {
		t.Fatal(err)
	}
	location, err := record.LoadZone("destination-timezone", zone)
	if err != nil {
		t.Fatal(err)
	}
	return d.In(naming.Style{Zone: location, GuardNulls: true})
}

// Around each change of the clocks, a folder must be over exactly when the last moment that gives its name is.
func TestAFolderIsOverWhenItsZoneSaysSo(t *testing.T) {
	const step = 15 * time.Minute
	for zone, days := range map[string]map[string]time.Duration{
		"Europe/Berlin":       {"2026-03-29": 23 * time.Hour, "2026-10-25": 25 * time.Hour},
		"America/Havana":      {"2026-03-08": 23 * time.Hour, "2025-11-02": 25 * time.Hour}, // at midnight
		"America/Santiago":    {"2025-04-05": 25 * time.Hour},                               // back into the day before
		"Australia/Lord_Howe": {"2026-04-05": 24*time.Hour + 30*time.Minute, "2026-10-04": 23*time.Hour + 30*time.Minute},
		"+05:45":              {"2026-03-04": 24 * time.Hour},
	} {
		for day, length := range days {
			midnight, _ := time.Parse(time.DateOnly, day)
			for _, template := range []string{"%F", "%F-%H"} {
				d, moments := styled(t, template, zone), map[string][]time.Time{}
				for at := midnight.Add(-72 * time.Hour); at.Before(midnight.Add(96 * time.Hour)); at = at.Add(step) {
					name, _ := d.Append(nil, nil, at)
					moments[string(name)] = append(moments[string(name)], at)
				}
				if got := time.Duration(len(moments[day])) * step; template == "%F" && got != length {
					t.Errorf("%s in %s lasts %v, want %v", day, zone, got, length)
				}
				for name, times := range moments {
					want := times[len(times)-1].Add(step)
					for _, at := range times {
						if got := d.Periods(name, at)[0].End; !got.Equal(want) && want.Before(midnight.Add(72*time.Hour)) {
							t.Errorf("%s in %s, from %v: over at %v, want %v", name, zone, at, got, want)
						}
					}
				}
			}
		}
	}
}

func TestNullsAreGuarded(t *testing.T) {
	d := styled(t, "{v}/v={v}", "")
	for value, want := range map[string]string{
		"":                           "%5F_HIVE_DEFAULT_PARTITION__/v=__HIVE_DEFAULT_PARTITION__",
		"__HIVE_DEFAULT_PARTITION__": "%5F%5FHIVE_DEFAULT_PARTITION__/v=%5F%5FHIVE_DEFAULT_PARTITION__",
		"Null":                       "Null/v=%4Eull",
		"nulls":                      "nulls/v=nulls",
	} {
		if got, err := d.Append(nil, []record.Value{record.StringValue(value)}, time.Time{}); string(got) != want || err != nil {
			t.Errorf("%q: got %s, %v; want %s", value, got, err, want)
		}
	}
}
