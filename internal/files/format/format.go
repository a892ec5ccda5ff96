// Package format turns records into the bytes of data files, and joins such files.
//
// Writing has two steps, so that a writer can hold thousands of unfinished
// files cheaply: an Encoder turns each record into a row, which is plain bytes,
// and Format.Write turns rows into a file.
//
// Invariants: the same rows, or the same parts, give the same bytes; a record
// is either refused with a reason or has every field in its row; no rows make
// a valid file.
package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/parquet-go/parquet-go"
	footer "github.com/parquet-go/parquet-go/format"
)

// The names of the formats.
const (
	JSONL   = "jsonl"
	Text    = "text"
	CSV     = "csv"
	Parquet = "parquet"
)

// CompressorMemory is about what a file that has been begun and not closed holds.
const CompressorMemory = 3 << 19

// Version2 is the version of CSV and Parquet that new pipelines write. Version 1
// keeps its bytes for the pipelines that were made with it.
const Version2 = 2

// Config says what files look like. The zero value is uncompressed JSON Lines.
type Config struct {
	Format      string
	Compression string
	// Columns is what ParseColumns reads. Without any, a CSV or Parquet file has
	// the column for extra fields alone.
	Columns string
	// KeepFormulas leaves CSV cells that a spreadsheet would run as they are.
	KeepFormulas bool
	// Schema stands in for Columns, once those have changed and their IDs no longer follow from them.
	Schema *Schema
	// Version is below Version2 for version 1.
	Version int
	// Table keeps Parquet to what the readers of Iceberg tables take.
	Table bool
	// KeepCodes refuses a string that would lose its spelling in a column whose type was guessed.
	KeepCodes bool
}

// Format writes and joins the files of one Config. It is safe for concurrent use.
type Format struct {
	name         string
	codec        *codec
	columns      []Column
	keepFormulas bool
	keepCodes    bool
	version      int
	table        bool
	header       []byte                 // CSV
	schema       *parquet.Schema        // Parquet of version 1
	elements     []footer.SchemaElement // and of version 2
	empty        []byte
}

// New checks c and returns its Format.
func New(c Config) (*Format, error) {
	f := &Format{name: cmp.Or(c.Format, JSONL), keepFormulas: c.KeepFormulas, keepCodes: c.KeepCodes, version: c.Version, table: c.Table}
	var err error
	if f.columns, err = ParseColumns(c.Columns); err != nil {
		return nil, err
	}
	schema := NewSchema(f.columns)
	if c.Schema != nil {
		schema, f.columns = *c.Schema, c.Schema.Listed()
	}
	if c.Table || NeedVersion2(f.columns) {
		f.version = Version2
	}
	if f.codec, err = newCodec(c.Compression, f.version); err != nil {
		return nil, err
	}
	if c.Compression == Snappy && f.name != Parquet {
		return nil, errors.New("--compression snappy is for --format parquet: other files take gzip or zstd")
	}
	switch f.name {
	case JSONL, Text:
		if c.Columns != "" {
			return nil, errors.New("--columns needs --format csv or --format parquet")
		}
	case CSV:
		f.header = f.csvHeader()
	case Parquet:
		if f.version < Version2 {
			f.schema = parquetSchema(f.columns)
		} else {
			f.elements = parquetElements(schema, c.Table)
		}
	default:
		return nil, fmt.Errorf("unknown format %q: use jsonl, text, csv or parquet", c.Format)
	}
	var empty bytes.Buffer
	if err := f.Write(&empty, nil); err != nil {
		return nil, fmt.Errorf("make an empty %s file: %w", f.name, err)
	}
	f.empty = empty.Bytes()
	return f, nil
}

// HasColumns reports whether files of the named format have columns.
func HasColumns(format string) bool { return format == CSV || format == Parquet }

// Suffix is the usual end of a file's name, such as ".jsonl.gz".
func Suffix(format, compression string) string {
	suffix := "." + cmp.Or(format, JSONL)
	switch format {
	case Parquet:
		return suffix // compressed inside
	case Text:
		suffix = ".txt"
	}
	switch compression {
	case Gzip:
		suffix += ".gz"
	case Zstd:
		suffix += ".zst"
	}
	return suffix
}

// Misleads reports whether a suffix would have readers expect another compression
// or format than the files have.
func Misleads(suffix, format, compression string) bool {
	suffix = strings.ToLower(suffix)
	if format == Parquet { // Spark's names, such as .gz.parquet, end as Parquet's do.
		compression = None
	}
	said := map[string]string{".gz": Gzip, ".gzip": Gzip, ".zst": Zstd, ".zstd": Zstd, ".bz2": "bzip2"}[path.Ext(suffix)]
	if said != "" {
		suffix = strings.TrimSuffix(suffix, path.Ext(suffix))
	}
	named := map[string]string{".json": JSONL, ".jsonl": JSONL, ".ndjson": JSONL, ".csv": CSV, ".tsv": "tsv", ".parquet": Parquet}[path.Ext(suffix)]
	return cmp.Or(said, None) != compression || named != "" && named != format && format != Text
}

// Empty returns a valid file with no records.
func (f *Format) Empty() []byte { return bytes.Clone(f.empty) }

// Concatenates reports whether joining files is putting their bytes end to
// end, which a store can do on its own side. The exception is an uncompressed
// file of another program that lacks its last newline: Join adds that.
func (f *Format) Concatenates() bool { return !HasColumns(f.name) }

// Verbatim reports whether a file is just its rows, so that Write only copies them.
func (f *Format) Verbatim() bool { return f.Concatenates() && f.codec.name == None }

// Write writes one file. Each block holds whole rows, as an Encoder of f made them.
func (f *Format) Write(w io.Writer, blocks [][]byte) error {
	if f.name == Parquet {
		return f.writeParquet(w, blocks)
	}
	file, err := f.Begin(w)
	if err != nil {
		return err
	}
	for _, block := range blocks {
		if _, err := file.Write(block); err != nil {
			return err
		}
	}
	return file.Close()
}

// Streams reports whether rows can be compressed as they come, through Begin.
func (f *Format) Streams() bool { return f.name != Parquet && f.codec.name != None }

// Begin starts a file of any format but Parquet. Write rows to the result, and
// close it once. Until then it holds a compressor of about CompressorMemory bytes.
func (f *Format) Begin(w io.Writer) (io.WriteCloser, error) {
	file, err := f.codec.compress(w)
	if err == nil {
		_, err = file.Write(f.header)
	}
	return file, err
}
