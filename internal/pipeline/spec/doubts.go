package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
)

// Doubts names the settings of a normalized spec that do nothing, or something
// other than is likely meant. The first release took them, so they are no errors.
func (s *Spec) Doubts() (doubts []string) {
	doubt := func(is bool, text string, args ...any) {
		if is {
			doubts = append(doubts, fmt.Sprintf(text, args...))
		}
	}
	doubt(s.HasKeyed() && s.MaxDropped != 1 && s.OnMisaligned != "drop", "--max-dropped has no effect without --on-misaligned drop")
	folders, err := s.Folders()
	if err != nil || !s.HasFiles() {
		return doubts
	}
	doubts = append(doubts, s.doubtRows(folders)...)
	// Columns, expressions and the keyed stage may read times too.
	onlyFolders := !s.HasKeyed() && !s.Shapes() && !format.HasColumns(s.Format)
	doubt(s.Time != "" && !s.Windowed() && !folders.UsesTime() && onlyFolders, "--time has no effect without --window, or a time directive in --destination")
	doubt(s.Timezone != "" && s.Time == "" && !folders.UsesTime() && onlyFolders, "--timezone has no effect without --time")
	doubt(s.Timezone != "" && s.Timezone != "UTC" && s.DestinationTimezone == "" && folders.UsesTime() && !s.IsSet("table"),
		"--timezone says how times are read, but folders are named in UTC: give --destination-timezone %s for local days, or --destination-timezone UTC", s.Timezone)
	doubt(s.KeepFormulas && s.Format != format.CSV, "--keep-formulas has no effect without --format csv")
	doubt((s.Nested || s.InferTypes) && s.Columns != "" && !s.Evolve, "--nested and --infer-types have no effect on the columns that --columns lists")
	doubt(format.Misleads(s.Suffix, s.Format, s.Compression), "readers go by a file's name, and --suffix %s does not say what these hold: %s would",
		s.Suffix, format.Suffix(s.Format, s.Compression))
	for name := range strings.SplitSeq(s.Destination+"/"+s.Prefix, "/") {
		doubt(strings.HasPrefix(name, "_") || strings.HasPrefix(name, "."), "pyarrow and Spark pass over names that start with _ or a dot, such as %s", name)
	}
	columns, _ := format.ParseColumns(s.Columns) // Normalize has checked them.
	for _, p := range s.Partitions() {
		listed := slices.ContainsFunc(columns, func(c format.Column) bool { return strings.EqualFold(c.Name, p.Name) })
		doubt(listed, "%s: leave it out of --columns, or give the folder another name", Clash(p.Name))
		doubt(strings.EqualFold(p.Field, p.Name) && s.InfersColumn(p.Field), "%s: give --drop %s", Clash(p.Name), Quote(p.Field))
	}
	return doubts
}

// Partitions returns the folders that a reader of the pipeline's files adds to their columns.
func (s *Spec) Partitions() []naming.Partition {
	folders, err := s.Folders()
	if err != nil || !format.HasColumns(s.Format) || s.IsSet("table") {
		return nil
	}
	return folders.Partitions()
}

// InfersColumn reports whether a top-level field gets a column if the records have it.
func (s *Spec) InfersColumn(field string) bool {
	return (s.Columns == "" || s.Evolve) && !slices.Contains(s.Drop, field) && (s.Select == nil || slices.Contains(s.Select, field))
}

// Clash says what is wrong with a column that is named as a folder is.
func Clash(name string) string {
	return fmt.Sprintf("pyarrow and BigQuery refuse files that have the column `%s` in their folder's name too", name)
}
