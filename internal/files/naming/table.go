package naming

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// TableSuffix ends the name of every data file that Millrace writes in a table,
// which other engines may write in too.
const TableSuffix = ".millrace.parquet"

// Identity is the transform that leaves a value as it is.
const Identity = "identity"

// Transform is a field of an Iceberg partition spec: Identity of a path, or year,
// month, day or hour of the event time's.
type Transform struct{ Path, Name string }

// Transforms reads the template as a partition spec, given the path of the event time.
func (d *Destination) Transforms(timePath string) (transforms []Transform, err error) {
	var directives []byte
	timeAt := -1
	for _, folder := range d.folders {
		timed := slices.ContainsFunc(folder, func(p piece) bool { return p.directive != 0 })
		valued := slices.ContainsFunc(folder, func(p piece) bool { return p.directive == 0 && p.text == "" })
		switch {
		case timed && !valued:
			if timeAt < 0 {
				timeAt, transforms = len(transforms), append(transforms, Transform{Path: timePath})
			}
			for _, p := range folder {
				directives = append(directives, p.directive)
			}
		case !valued || len(folder) != 2 || !strings.HasSuffix(folder[0].text, "="):
			return nil, errors.New("each folder must be name={field}, or be named by time; a fixed one belongs in --to")
		case !slices.Contains(transforms, Transform{d.fields[folder[1].field], Identity}):
			transforms = append(transforms, Transform{d.fields[folder[1].field], Identity})
		}
	}
	if timeAt < 0 {
		return transforms, nil
	}
	slices.Sort(directives)
	set := strings.TrimLeft(string(slices.Compact(directives)), "\x00")
	transforms[timeAt].Name = map[string]string{"Y": "year", "Ym": "month", "Ydm": "day", "Yj": "day", "HYdm": "hour", "HYj": "hour"}[set]
	if transforms[timeAt].Name == "" {
		return nil, fmt.Errorf("time must be a whole year (%%Y), month (%%Y-%%m), day (%%F) or hour (%%F/%%H)")
	}
	return transforms, nil
}
