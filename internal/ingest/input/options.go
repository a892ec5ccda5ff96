package input

import (
	"cmp"
	"strconv"
	"strings"
)

// Format is how an input holds its records.
type Format string

// The formats.
const (
	JSONLines Format = "jsonl" // an object on each line
	JSON      Format = "json"  // arrays of objects, or objects laid out in any way
	CSV       Format = "csv"   // with any delimiter
	Text      Format = "text"
	Empty     Format = "empty" // nothing but blank lines
)

// Options settle what detection cannot. The zero value detects everything.
type Options struct {
	// Format (--input-format) is jsonl, json, csv, tsv or text.
	Format string
	// Encoding (--encoding) is a label of the WHATWG Encoding Standard, or utf-32.
	Encoding string
	// Delimiter (--delimiter) is one character, or comma, semicolon, tab, pipe or space.
	Delimiter string
	// Header (--header) is the line number of a CSV header or, for a file that
	// has no header, "none" or the column names with commas between them.
	Header string
	// Decimal (--decimal) is the decimal mark of numbers in text: point or comma.
	Decimal string
	// MaxExpansion (--max-expansion) is how many times its size a large
	// compressed input may expand to. Zero means MaxExpansion.
	MaxExpansion int
	// Live makes detection go by the first lines and not wait for more.
	Live bool
}

// Validate reports the first option that makes no sense.
func (o Options) Validate() error {
	format, err := o.format()
	if err != nil {
		return err
	}
	if _, _, err := lookupEncoding(o.encoding()); err != nil {
		return err
	}
	if _, err := o.delimiter(); err != nil {
		return err
	}
	if _, _, err := o.header(); err != nil {
		return err
	}
	if _, err := o.DecimalMark(); err != nil {
		return err
	}
	if o.MaxExpansion < 0 {
		return refuse("--max-expansion %d: use a positive number", o.MaxExpansion)
	}
	if format != "" && format != CSV && (o.Delimiter != "" || o.Header != "") {
		return refuse("--delimiter and --header are for CSV, but --input-format is %s", o.Format)
	}
	return nil
}

func (o Options) format() (Format, error) {
	switch name := strings.ToLower(o.Format); name {
	case "", "auto":
		return "", nil
	case "jsonl", "json", "csv", "text":
		return Format(name), nil
	case "ndjson":
		return JSONLines, nil
	case "tsv":
		return CSV, nil
	}
	return "", refuse("--input-format %q: use jsonl, json, csv, tsv or text", o.Format)
}

// encoding returns the label of the encoding, or "" when it is to be detected.
func (o Options) encoding() string {
	label := strings.ToLower(o.Encoding)
	if usual, ok := map[string]string{
		"auto": "", "ansi": name1252, "latin-1": name1252,
		"utf16": "utf-16le", "utf16le": "utf-16le", "utf16be": "utf-16be", "utf32": "utf-32le", "utf-32": "utf-32le",
	}[label]; ok {
		return usual
	}
	return label
}

// delimiter returns 0 when the delimiter is to be detected.
func (o Options) delimiter() (byte, error) {
	named := map[string]string{"comma": ",", "semicolon": ";", "tab": "\t", `\t`: "\t", "pipe": "|", "space": " "}
	switch d := cmp.Or(named[strings.ToLower(o.Delimiter)], o.Delimiter); {
	case d == "" && strings.EqualFold(o.Format, "tsv"):
		return '\t', nil
	case d == "":
		return 0, nil
	case len(d) == 1 && canDelimit(d[0]):
		return d[0], nil
	}
	return 0, refuse("--delimiter %q: use one ASCII character, or comma, semicolon, tab, pipe or space", o.Delimiter)
}

func canDelimit(c byte) bool { return c > 0 && c < 0x80 && c != '"' && c != '\r' && c != '\n' }

// noHeader is the header line of a file that has none.
const noHeader = -1

// header returns the header's line, 0 to detect it, or noHeader with any names given.
func (o Options) header() (line int, names []string, err error) {
	switch o.Header {
	case "", "auto":
		return 0, nil, nil
	case "none":
		return noHeader, nil, nil
	}
	line, err = strconv.Atoi(o.Header)
	if err != nil {
		for name := range strings.SplitSeq(o.Header, ",") {
			names = append(names, strings.TrimSpace(name))
		}
		return noHeader, names, nil
	}
	if line < 1 {
		return 0, nil, refuse("--header %s: lines count from 1; for a file with no header use --header none", o.Header)
	}
	return line, nil, nil
}

// DecimalMark returns '.' or ',', or 0 when each column is to show its own.
func (o Options) DecimalMark() (byte, error) {
	switch strings.ToLower(o.Decimal) {
	case "", "auto":
		return 0, nil
	case ".", "point", "dot":
		return '.', nil
	case ",", "comma":
		return ',', nil
	}
	return 0, refuse("--decimal %q: use point or comma", o.Decimal)
}
