package spec

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
)

// fileVersions names the requirement under which each format is written in format.Version2.
var fileVersions = map[string]Requirement{format.Parquet: Parquet2, format.CSV: CSV2}

// normalizeFormat settles the format, its version and its compression.
func (s *Spec) normalizeFormat() error {
	if err := choose("format", &s.Format, format.JSONL, format.Text, format.CSV, format.Parquet); err != nil {
		return err
	}
	parquet := s.Format == format.Parquet
	if s.gainsByVersion2() && s.adopt(fileVersions[s.Format]) && parquet {
		s.Compression = cmp.Or(strings.TrimSpace(s.Compression), format.Snappy)
	}
	if err := choose("compression", &s.Compression, format.None, format.Gzip, format.Zstd, format.Snappy); err != nil {
		return err
	}
	columns, err := format.ParseColumns(s.Columns)
	switch {
	case s.Columns != "" && !format.HasColumns(s.Format):
		return errors.New("--columns needs --format csv or --format parquet")
	case err != nil:
		return err
	case s.Compression == format.Snappy && (!parquet || s.External):
		return errors.New("--compression snappy is for the Parquet that Millrace writes: other files take gzip or zstd")
	case (s.Nested || s.InferTypes) && (!parquet || s.External):
		return errors.New("--nested and --infer-types choose the types of Parquet columns: add --format parquet")
	case s.Evolve && (!format.HasColumns(s.Format) || s.External):
		return errors.New("--evolve adds columns to the CSV or Parquet that Millrace writes: add --format csv or --format parquet")
	case s.Evolve && s.Shards > 0:
		return errors.New("--evolve keeps files of different schemas apart, so --shards cannot fix their number: give one of them")
	case s.Compression == format.Snappy || s.Evolve || s.Nested || s.InferTypes || format.NeedVersion2(columns):
		s.Require(fileVersions[s.Format])
	}
	return nil
}

// gainsByVersion2 reports whether the files could differ in format.Version2.
func (s *Spec) gainsByVersion2() bool {
	if s.External || s.Format != format.CSV {
		return !s.External && s.Format == format.Parquet // what an external writer brings is joined as it always was
	}
	// In CSV that is inferred names, and the guard on text that starts with a plus.
	columns, _ := format.ParseColumns(s.Columns) // the caller checks them
	return len(columns) == 0 || !s.KeepFormulas && slices.ContainsFunc(columns, func(c format.Column) bool {
		return c.Type == format.String || strings.Contains(c.Name, "+")
	})
}

func (s *Spec) normalizeFolders() error {
	folders, err := s.Folders()
	switch {
	case err != nil:
		return err
	case s.DestinationTimezone != "" && !folders.UsesTime():
		return errors.New("--destination-timezone has no effect without a time directive in --destination, such as dt=%F")
	case !s.External && s.reliesOn(folders):
		s.adopt(Folders2)
	}
	return nil
}

// reliesOn reports whether a reader that misread a folder's name would lose something: the
// records, if a value starts the name, or a value that it cannot get from the records.
func (s *Spec) reliesOn(folders *naming.Destination) bool {
	return folders.StartsWithField() || slices.ContainsFunc(folders.Partitions(), func(p naming.Partition) bool {
		hidesField := strings.EqualFold(p.Name, p.Field)
		return p.Field != "" && (hidesField || s.Format == format.Parquet || len(s.Select)+len(s.Drop) > 0)
	})
}

// Folders returns the template of the pipeline's folders.
func (s *Spec) Folders() (*naming.Destination, error) {
	folders, err := naming.ParseDestination(s.Destination)
	if err != nil {
		return nil, err
	}
	zone, err := record.LoadZone("destination-timezone", s.DestinationTimezone)
	return folders.In(naming.Style{Zone: zone, GuardNulls: s.Has(Folders2), KeepEmpty: s.HasTable()}), err
}

func (s *Spec) fileVersion() int {
	if s.Has(fileVersions[s.Format]) {
		return format.Version2
	}
	return 1
}

// FormatConfig describes the pipeline's files, given the columns that stand.
func (s *Spec) FormatConfig(columns string) format.Config {
	return format.Config{
		Format: s.Format, Compression: s.Compression, Columns: columns, KeepFormulas: s.KeepFormulas,
		Version: s.fileVersion(), Table: s.HasTable(), KeepCodes: s.InferTypes && s.Columns == "",
	}
}

// Inference returns one that goes by the pipeline's settings. The records that it
// is given are the current ones of the scanner.
func (s *Spec) Inference(scanner *record.Scanner) (in *format.Inference, err error) {
	in = &format.Inference{Version: s.fileVersion(), Nested: s.Nested}
	if s.InferTypes {
		in.Cells, err = format.NewCells(format.Times{Field: s.Time, Format: s.TimeFormat, Zone: s.Timezone}, scanner.Style)
	}
	return in, err
}
