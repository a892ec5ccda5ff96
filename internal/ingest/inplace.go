package ingest

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/ingest/input"
)

// leastInPlace is the size from which a file is worth reading in place. Smaller ones are copied,
// which leaves the pipeline to any process.
const leastInPlace = 16 << 20

// WorthReadingInPlace reports whether there is a large, plain file among the inputs.
func (in *Inputs) WorthReadingInPlace() bool {
	return slices.ContainsFunc(in.files, (*file).largeAndPlain)
}

func (f *file) largeAndPlain() bool {
	return f.live == nil && f.size >= leastInPlace && f.info.Compression == "" && (f.info.Format == input.JSONLines || f.info.Format == input.Text)
}

// ReadInPlace has Publish leave the records of large, plain files where they are, and add only
// their places to the stream. The pipeline's stages must then run in this process, and read
// through [Inputs.ReadAt].
func (in *Inputs) ReadInPlace() {
	for _, f := range in.files {
		f.inPlace = f.largeAndPlain()
	}
}

// ReadAt fills data from an offset of the input with the given ID, and returns the input's name.
// Unlike the other methods, it is safe for concurrent use.
func (in *Inputs) ReadAt(id string, data []byte, offset int64) (name string, err error) {
	i := slices.IndexFunc(in.files, func(f *file) bool { return f.id == id })
	if i < 0 {
		return id, errors.New("it is not among the inputs")
	}
	f := in.files[i]
	if f.info.Compression != "" {
		return f.name, errors.New("it was not compressed when the run began")
	}
	handle := f.spool
	if handle == nil {
		if handle, err = os.Open(f.name); err != nil {
			return f.name, errors.Unwrap(err)
		}
		defer handle.Close()
	}
	if _, err = handle.ReadAt(data, offset); errors.Is(err, io.EOF) {
		err = errors.New("it has been cut short")
	}
	return f.name, err
}
