package writer

import (
	"crypto/sha256"
	"encoding/hex"
	"io"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
)

// file is one temp object. Its rows wait as they are until it is sealed, unless
// it has grown large enough to be worth a compressor of its own.
type file struct {
	commit.File
	rows       buffer
	body       buffer         // the object's bytes
	compressor io.WriteCloser // from rows to body

	index   int   // in its bundle, from when it is closed
	spilled int64 // bytes of its first rows, which wait in spills
	place   int   // among the files that have such rows

	group   *group           // nil for dead letters
	slot    int              // in group.open
	causes  map[string]int64 // of dead letters
	settled int64            // the IDs in a file of settled letters
}

func (f *file) memory() int64 {
	if f.compressor != nil {
		return f.rows.memory + f.body.memory + format.CompressorMemory
	}
	return f.rows.memory + f.body.memory
}

// compress moves the rows into the body.
func (f *file) compress(as *format.Format) (err error) {
	if f.compressor == nil {
		if f.compressor, err = as.Begin(&f.body); err != nil {
			return err
		}
	}
	for _, c := range f.rows.chunks {
		if _, err := f.compressor.Write(c.data); err != nil {
			return err
		}
	}
	f.rows.release()
	return nil
}

// seal completes the body, and describes it.
func (f *file) seal(as *format.Format) (err error) {
	switch {
	case f.compressor != nil:
		if err = f.compress(as); err == nil {
			err, f.compressor = f.compressor.Close(), nil
		}
	case f.group == nil || as.Verbatim():
		f.body, f.rows = f.rows, f.body
	default:
		err = as.Write(&f.body, f.rows.blocks())
		f.rows.release()
	}
	if err != nil {
		return err
	}
	hash := sha256.New()
	for _, c := range f.body.chunks {
		hash.Write(c.data)
	}
	f.Size, f.SHA256 = f.body.size, hex.EncodeToString(hash.Sum(nil))
	return nil
}
