package format

import (
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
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
	// Snappy is for Parquet alone.
	Snappy = "snappy"
)

const (
	zstdWriteWindow = 512 << 10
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

func newCodec(name string, version int) (*codec, error) {
	switch name {
	case "", None:
		return &codec{name: None, pages: &parquet.Uncompressed}, nil
	case Gzip:
		return &codec{name: name, pages: &pagegzip.Codec{Level: gzip.BestSpeed}}, nil
	case Zstd:
		if version >= Version2 {
			return &codec{name: name, pages: &zstdPages{Codec: &parquet.Zstd}}, nil
		}
		return &codec{name: name, pages: &pagezstd.Codec{Level: zstd.SpeedFastest}}, nil
	case Snappy:
		return &codec{name: name, pages: snappyPages{&parquet.Snappy}}, nil
	}
	return nil, fmt.Errorf("unknown compression %q: use none, gzip, zstd or snappy", name)
}

// snappyPages takes the faster of two encoders, at a twentieth more bytes.
type snappyPages struct{ compress.Codec }

func (snappyPages) Encode(dst, src []byte) ([]byte, error) {
	return s2.EncodeSnappy(dst[:cap(dst)], src), nil
}

// zstdPages is the fastest level, but that it also packs pages without repeats,
// such as hashes and a dictionary's indexes, which that level leaves as they are.
type zstdPages struct {
	compress.Codec
	encoders sync.Pool
}

func (c *zstdPages) Encode(dst, src []byte) (_ []byte, err error) {
	z, ok := c.encoders.Get().(*zstd.Encoder)
	if !ok {
		if z, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(4*zstdWriteWindow), zstd.WithZeroFrames(true), zstd.WithEncoderCRC(false)); err != nil {
			return nil, err
		}
	}
	defer c.encoders.Put(z)
	return z.EncodeAll(src, dst[:0]), nil
}

// compress starts one gzip member or zstd frame, which Close ends.
func (c *codec) compress(w io.Writer) (io.WriteCloser, error) {
	if c.name == None {
		return plainWriter{w}, nil
	}
	z, err := c.compressor()
	if err != nil {
		return nil, err
	}
	z.Reset(w)
	return pooledWriter{z, &c.compressors}, nil
}

type plainWriter struct{ io.Writer }

func (plainWriter) Close() error { return nil }

// pooledWriter must be closed at most once.
type pooledWriter struct {
	compressor
	pool *sync.Pool
}

func (w pooledWriter) Close() error {
	if err := w.compressor.Close(); err != nil {
		return err
	}
	w.Reset(io.Discard) // the pool must not keep the output alive
	w.pool.Put(w.compressor)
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
