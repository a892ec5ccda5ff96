package format

import (
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	pagegzip "github.com/parquet-go/parquet-go/compress/gzip"
	pagezstd "github.com/parquet-go/parquet-go/compress/zstd"
)

// The names of the compressions.
const (
	None = "none"
	Gzip = "gzip"
	Zstd = "zstd"
)

const (
	zstdWriteWindow = 1 << 20
	// zstdReadWindow bounds what an external writer's file can make a join allocate.
	zstdReadWindow = 128 << 20
)

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// codec is one compression, for whole files and for Parquet's pages.
type codec struct {
	name        string
	pages       compress.Codec
	compressors sync.Pool
}

func newCodec(name string) (*codec, error) {
	switch name {
	case "", None:
		return &codec{name: None, pages: &parquet.Uncompressed}, nil
	case Gzip:
		return &codec{name: name, pages: &pagegzip.Codec{Level: gzip.BestSpeed}}, nil
	case Zstd:
		return &codec{name: name, pages: &pagezstd.Codec{Level: zstd.SpeedFastest}}, nil
	}
	return nil, fmt.Errorf("unknown compression %q: use none, gzip or zstd", name)
}

// compress writes to w, as one gzip member or zstd frame, what fill writes.
func (c *codec) compress(w io.Writer, fill func(io.Writer) error) error {
	if c.name == None {
		return fill(w)
	}
	z, err := c.compressor()
	if err != nil {
		return err
	}
	z.Reset(w)
	if err := fill(z); err != nil {
		return err
	}
	if err := z.Close(); err != nil {
		return err
	}
	z.Reset(io.Discard) // the pool must not keep w alive
	c.compressors.Put(z)
	return nil
}

func (c *codec) compressor() (compressor, error) {
	if z, ok := c.compressors.Get().(compressor); ok {
		return z, nil
	}
	if c.name == Gzip {
		return gzip.NewWriterLevel(nil, gzip.BestSpeed)
	}
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(zstdWriteWindow), zstd.WithZeroFrames(true))
}

func (c *codec) decompress(r io.Reader) (io.ReadCloser, error) {
	switch c.name {
	case Gzip:
		return gzip.NewReader(r)
	case Zstd:
		z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdReadWindow))
		if err != nil {
			return nil, err
		}
		return z.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
