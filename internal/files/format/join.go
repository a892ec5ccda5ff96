package format

import (
	"errors"
	"fmt"
	"io"
	"iter"
)

// readSize keeps the requests to a remote store few.
const readSize = 1 << 20

// ErrMismatch says that a part cannot be joined to those before it, because it
// has other columns. Trying again does not help.
var ErrMismatch = errors.New("the files do not have the same columns")

// Part is one file to join. Join is done with it when it asks for the next.
type Part struct {
	io.ReaderAt
	Size int64
}

func (p Part) reader() io.Reader { return io.NewSectionReader(p, 0, p.Size) }

// Join writes one file with the records of all parts, in order and in bounded
// memory. No parts make an empty file.
func (f *Format) Join(w io.Writer, parts iter.Seq2[Part, error]) error {
	switch f.name {
	case CSV:
		return f.joinCSV(w, parts)
	case Parquet:
		return f.joinParquet(w, parts)
	}
	var buf []byte
	// It also hides w's ReadFrom, which would read in smaller pieces.
	lines := &lineEnder{w: w}
	err := eachPart(parts, func(part Part) error {
		if f.Verbatim() {
			if err := lines.endLine(); err != nil {
				return err
			}
		}
		if size := min(part.Size, readSize); int64(len(buf)) < size {
			buf = make([]byte, size)
		}
		n, err := io.CopyBuffer(lines, part.reader(), buf)
		if err == nil && n < part.Size {
			return io.ErrUnexpectedEOF
		}
		return err
	})
	if err == nil && buf == nil {
		_, err = w.Write(f.empty)
	}
	return err
}

// eachPart calls add for each part that has any bytes.
func eachPart(parts iter.Seq2[Part, error], add func(Part) error) error {
	n := 0
	for part, err := range parts {
		if err != nil {
			return err
		}
		n++
		if part.Size == 0 {
			continue
		}
		if err := add(part); err != nil {
			return fmt.Errorf("join file %d: %w", n, err)
		}
	}
	return nil
}
