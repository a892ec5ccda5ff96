// Package input turns the bytes of a file, as people really have it, into
// records of one line each.
//
// It takes off compression, decodes the text, tells JSON, CSV and plain text
// apart, and cuts the records. Invariants:
//   - Everything but blank lines and a CSV file's title and header is in exactly
//     one record. What cannot be read is a rejected record, and reading goes on.
//   - What is truly ambiguous is an error that names the flag that settles it.
//   - Unless the input is live, the records depend on the bytes, the name and the
//     options alone, not on how the reads fall.
//   - Memory is bounded by the record size limit, whatever the input.
//
// Lines of JSON Lines are not validated here: the stages do that, in the pass
// that finds their fields.
package input

import (
	"errors"
	"fmt"
	"io"

	"github.com/millrace/millrace/internal/record"
)

// ExcerptBytes is how much of a record that is too large its dead letter keeps.
const ExcerptBytes = 64 << 10

// Record is one record of an input, or a stretch that could not be read as one.
type Record struct {
	// Data is one line of JSON or of text, without a line end; for a rejected
	// record, the bytes that stood in the input. It is valid until the next call
	// of Next.
	Data []byte
	// Line is where the record starts, counted from 1.
	Line int
	// Rejected says why Data is no record. It is empty for a good one.
	Rejected string
	// End, unless it is 0, is the offset in the input that Data and a line feed stand just before.
	End int64
}

// as returns the record with its decoded text, which differs in length if it differs at all.
func (r Record) as(text []byte) Record {
	if len(text) != len(r.Data) {
		r.Data, r.End = text, 0
	}
	return r
}

// Info is what was detected about an input.
type Info struct {
	Format      Format
	Compression string   // empty, or as "gzip"
	Encoding    string   // as "utf-8"
	Delimiter   byte     // CSV; 0 for a single column
	Columns     []string // CSV; made unique
	HeaderLine  int      // CSV; 0 when the file has no header
	Guessed     bool     // CSV by its content alone
	Titles      []string // CSV; the rows above the header that are not blank
	Units       int      // CSV; the line of a first row that looks like units, or 0
	Total       int      // CSV; that of the row last read if it looks like a total, or 0
}

// Reader reads the records of one input.
type Reader struct {
	source *Source
	in     *window
	chars  *charset
	info   Info
	parser interface{ next() (Record, error) }
}

// NewReader looks at the start of src and prepares to read its records. The
// name, which may be empty, is a hint at the format. The caller closes the Reader.
func NewReader(src io.Reader, name string, opt Options) (*Reader, error) {
	if err := opt.Validate(); err != nil {
		return nil, err
	}
	source, err := Decompress(src, opt)
	if err != nil {
		return nil, err
	}
	r := &Reader{source: source, info: Info{Compression: source.Compression()}}
	if err := r.start(name, opt); err != nil {
		source.Close()
		return nil, err
	}
	return r, nil
}

func (r *Reader) start(name string, opt Options) error {
	in, chars, err := openText(r.source, opt)
	if err != nil {
		return err
	}
	r.in, r.chars, in.plain = in, chars, in.src == io.Reader(r.source) && r.info.Compression == ""
	head := in.head(func(h head) bool { return h.settlesFormat(opt) })
	if err := in.failure(); err != nil {
		return err
	}
	format, table, err := detect(head, name, opt)
	if err != nil {
		return err
	}
	r.info.Format = format
	switch format {
	case Text, Empty:
		r.parser = &textParser{in, chars}
	case CSV:
		r.parser, err = newCSVParser(in, chars, table, &r.info)
	default:
		r.parser = &jsonParser{in: in, chars: chars, lines: format == JSONLines}
	}
	return err
}

// Info reports what was detected. The encoding of a file that starts as plain
// ASCII can change as more of it is read.
func (r *Reader) Info() Info {
	r.info.Encoding = r.chars.name
	if p, ok := r.parser.(*csvParser); ok {
		r.info.Total = p.total
	}
	return r.info
}

// Next returns the next record, or io.EOF after the last.
func (r *Reader) Next() (Record, error) {
	rec, err := r.parser.next()
	if len(rec.Data) > record.MaxRecordBytes { // It grew when it was converted.
		return tooLarge(rec.Data, int64(len(rec.Data)), rec.Line), err
	}
	return rec, err
}

// Offset returns how much of the text has been taken.
func (r *Reader) Offset() int64 { return r.in.offset }

// NextLines is a fast way through JSON Lines. It returns what the next n calls of Next would,
// joined by line feeds, in at most so many bytes. It may return none at any point.
func (r *Reader) NextLines(most int) (lines Record, n int) {
	if p, ok := r.parser.(*jsonParser); ok {
		return p.plainLines(most)
	}
	return Record{}, 0
}

// NextCells moves on by one row of a CSV input without making a record of it,
// which is the fast way to look down a column. It calls visit for each of the
// given columns, with its place among them. A rejected row has no cells.
func (r *Reader) NextCells(columns []int, visit func(i int, cell []byte)) error {
	p, ok := r.parser.(*csvParser)
	if !ok {
		return io.EOF
	}
	rec, err := p.row()
	if err != nil || rec.Rejected != "" {
		return err
	}
	for i, column := range columns {
		cell, _ := r.chars.decode(p.cell(column))
		visit(i, cell)
	}
	return nil
}

// Close releases the decompressors. It does not close the underlying reader.
func (r *Reader) Close() { r.source.Close() }

// ErrUnreadable is in every error that is due to the input's bytes or to the
// options, rather than to a failed read: trying again will not help.
var ErrUnreadable = errors.New("unreadable input")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrUnreadable }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// tooLarge rejects a record of the given size, of which start is the beginning.
func tooLarge(start []byte, size int64, line int) Record {
	start = start[:min(len(start), ExcerptBytes)]
	return Record{Data: start, Line: line, Rejected: fmt.Sprintf(
		"record is larger than the limit of %d MiB: it has %d bytes, of which the first %d are kept here",
		record.MaxRecordBytes>>20, size, len(start))}
}

// textParser gives each line that is not blank as it stands.
type textParser struct {
	in    *window
	chars *charset
}

func (p *textParser) next() (Record, error) {
	for {
		rec, err := p.in.takeLine()
		if err != nil || rec.Rejected != "" {
			return rec, err
		}
		if !blank(rec.Data) {
			// A line that fits no encoding keeps its bytes: text files can hold them.
			text, _ := p.chars.decode(rec.Data)
			return rec.as(text), nil
		}
	}
}
