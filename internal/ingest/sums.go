package ingest

import (
	"bufio"
	"errors"
	"hash/crc32"
	"io"
)

const blockBytes = 64 << 10

var errChanged = errors.New("it changed while it was being read; some of its records may have been added, and with the file as it was the same command goes on")

// sums has a checksum for each block of what is written to it. A file is published under the ID of
// its first reading, so a later one must give out no byte that differs.
type sums struct {
	size   int64
	blocks []uint32
}

func (s *sums) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		used := int(s.size % blockBytes)
		if used == 0 {
			s.blocks = append(s.blocks, 0)
		}
		n, last := min(len(rest), blockBytes-used), &s.blocks[len(s.blocks)-1]
		*last, s.size, rest = crc32.Update(*last, crc32.IEEETable, rest[:n]), s.size+int64(n), rest[n:]
	}
	return len(p), nil
}

// reread returns a reader of the same bytes, which fails before the first block that is not as it was.
func (s *sums) reread(src io.ReaderAt) io.Reader {
	return bufio.NewReaderSize(&blockReader{src: src, want: s}, blockBytes)
}

// A blockReader gives one whole block at a time, so its caller must have room for that.
type blockReader struct {
	src    io.ReaderAt
	want   *sums
	offset int64
}

func (r *blockReader) Read(p []byte) (int, error) {
	if p = p[:min(blockBytes, r.want.size-r.offset)]; len(p) == 0 {
		return 0, io.EOF
	}
	n, err := r.src.ReadAt(p, r.offset)
	if ignoreEOF(err) != nil {
		return 0, err
	}
	if n < len(p) || crc32.ChecksumIEEE(p) != r.want.blocks[r.offset/blockBytes] {
		return 0, errChanged
	}
	r.offset += int64(n)
	return n, nil
}
