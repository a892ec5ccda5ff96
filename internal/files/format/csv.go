package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/millrace/millrace/internal/record"
)

// maxHeader bounds the search for the end of a header in a file of another program.
const maxHeader = MaxColumns << 10

func (f *Format) csvHeader() []byte {
	var header []byte
	for _, c := range f.columns {
		name := []byte(c.Name)
		header = append(appendCSVText(header, name, f.guards(name)), ',')
	}
	return append(header, ExtraColumn+"\n"...)
}

// appendCSVText appends a cell as RFC 4180 has it. The empty string is quoted,
// which tells it from null. A guarded cell starts with an apostrophe, the
// spreadsheets' mark for text.
func appendCSVText(dst, text []byte, guard bool) []byte {
	if !guard && len(text) > 0 && !needsQuotes(text) {
		return append(dst, text...)
	}
	dst = append(dst, '"')
	if guard {
		dst = append(dst, '\'')
	}
	for {
		i := bytes.IndexByte(text, '"')
		if i < 0 {
			return append(append(dst, text...), '"')
		}
		dst = append(append(dst, text[:i+1]...), '"')
		text = text[i+1:]
	}
}

func needsQuotes(text []byte) bool {
	for _, c := range text {
		// Spreadsheets in some locales split at a semicolon or a tab, and the
		// piece after it could be a formula.
		if c <= ';' && (c == ',' || c == '"' || c == '\n' || c == '\r' || c == ';' || c == '\t') {
			return true
		}
	}
	return false
}

// guards reports whether text must be kept from a spreadsheet, which could run it.
func (f *Format) guards(text []byte) bool {
	text = bytes.TrimLeft(text, " ")
	if len(text) == 0 || f.keepFormulas {
		return false
	}
	switch text[0] {
	case '=', '@', '\t', '\r', '\n':
		return true
	case '+':
		return f.version < Version2 || !isMagnitude(text[1:])
	case '-':
		return !isMagnitude(text[1:])
	}
	return false
}

// isMagnitude reports whether text is an unsigned number in some locale:
// digits and separators, then perhaps an exponent.
func isMagnitude(text []byte) bool {
	rest := bytes.TrimLeft(text, "0123456789.,' ")
	if !bytes.ContainsAny(text[:len(text)-len(rest)], "0123456789") {
		return false
	}
	_, ok := record.ParseNumeral(append([]byte{'0'}, rest...), record.Plain)
	return ok
}

// joinCSV writes the first part's header and every part's rows.
func (f *Format) joinCSV(w io.Writer, parts iter.Seq2[Part, error]) error {
	file, err := f.codec.compress(w)
	if err != nil {
		return err
	}
	j := csvJoin{codec: f.codec, out: lineEnder{w: file}, raw: bufio.NewReaderSize(nil, readSize), text: bufio.NewReader(nil)}
	if err = eachPart(parts, j.add); err == nil && j.header == nil {
		_, err = file.Write(f.header)
	}
	if err != nil {
		return err
	}
	return file.Close()
}

type csvJoin struct {
	codec     *codec
	out       lineEnder
	raw, text *bufio.Reader
	header    []byte
}

func (j *csvJoin) add(part Part) error {
	j.raw.Reset(part.reader())
	z, err := j.codec.decompress(j.raw)
	if err != nil {
		return err
	}
	defer z.Close()
	j.text.Reset(z)
	header, err := readHeader(j.text)
	switch {
	case err != nil || len(header) == 0:
		return err
	case j.header == nil:
		j.header = header
		if _, err := j.out.Write(header); err != nil {
			return err
		}
	case !bytes.Equal(bytes.TrimRight(header, "\r\n"), bytes.TrimRight(j.header, "\r\n")):
		return fmt.Errorf("%w: its header %.200q is not the first file's, %.200q", ErrMismatch, header, j.header)
	}
	if _, err := j.text.WriteTo(&j.out); err != nil {
		return err
	}
	return j.out.endLine()
}

// readHeader reads through the first newline that is outside quotes.
func readHeader(r *bufio.Reader) ([]byte, error) {
	var header []byte
	for quoted := false; len(header) < maxHeader; {
		c, err := r.ReadByte()
		if errors.Is(err, io.EOF) {
			return header, nil
		} else if err != nil {
			return nil, err
		}
		header = append(header, c)
		quoted = quoted != (c == '"')
		if c == '\n' && !quoted {
			return header, nil
		}
	}
	return nil, fmt.Errorf("%w: its header is longer than %d bytes", ErrMismatch, maxHeader)
}

// lineEnder keeps a file with no last newline from running into the next.
type lineEnder struct {
	w    io.Writer
	open bool
}

func (l *lineEnder) Write(p []byte) (int, error) {
	if len(p) > 0 {
		l.open = p[len(p)-1] != '\n'
	}
	return l.w.Write(p)
}

func (l *lineEnder) endLine() error {
	if !l.open {
		return nil
	}
	_, err := l.Write([]byte{'\n'})
	return err
}
