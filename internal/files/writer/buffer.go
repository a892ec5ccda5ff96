package writer

import (
	"io"
	"math/bits"
	"sort"
	"sync"
)

// Chunks come in powers of two, so that a file of one row costs little and a
// large one is never copied to grow.
const (
	minChunkBits = 8
	maxChunkBits = 16
	maxChunk     = 1 << maxChunkBits
	// Up to this size a chunk is as large as those before it together.
	doubling = 1 << 10
)

type chunk struct {
	data   []byte
	offset int64 // of data in its buffer
}

// chunkPool recycles the chunks of all the bundles of a process.
type chunkPool [maxChunkBits - minChunkBits + 1]sync.Pool

func chunkClass(size int) int { return max(bits.Len(uint(size-1)), minChunkBits) - minChunkBits }

func (p *chunkPool) get(size int) *chunk {
	if size > maxChunk {
		return &chunk{data: make([]byte, 0, size)}
	}
	class := chunkClass(size)
	if c, ok := p[class].Get().(*chunk); ok {
		return c
	}
	return &chunk{data: make([]byte, 0, 1<<(class+minChunkBits))}
}

func (p *chunkPool) put(c *chunk) {
	if c.data = c.data[:0]; cap(c.data) <= maxChunk {
		p[chunkClass(cap(c.data))].Put(c)
	}
}

// buffer holds bytes in pooled chunks. Its memory depends on what was added alone.
type buffer struct {
	last   *chunk // of chunks: with thousands of buffers, each step to it misses the processor's cache
	size   int64
	memory int64
	chunks []*chunk
	pool   *chunkPool
}

// addRow keeps the row within one chunk, and returns how much memory that took.
func (b *buffer) addRow(row []byte) (grown int64) {
	before := b.memory
	copy(b.extend(len(row)), row)
	return b.memory - before
}

// extend adds n bytes within one chunk, for the caller to fill.
func (b *buffer) extend(n int) []byte {
	c := b.room(n)
	c.data, b.size = c.data[:len(c.data)+n], b.size+int64(n)
	return c.data[len(c.data)-n:]
}

// take moves the bytes of another buffer to the end of this one.
func (b *buffer) take(from *buffer) {
	for _, c := range from.chunks {
		c.offset, b.last = c.offset+b.size, c
	}
	b.chunks, b.size, b.memory = append(b.chunks, from.chunks...), b.size+from.size, b.memory+from.memory
	*from = buffer{pool: from.pool}
}

func (b *buffer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		c := b.room(1)
		n := min(len(rest), cap(c.data)-len(c.data))
		c.data, rest = append(c.data, rest[:n]...), rest[n:]
		b.size += int64(n)
	}
	return len(p), nil
}

// room returns the last chunk, which has space for n more bytes.
func (b *buffer) room(n int) *chunk {
	if c := b.last; c != nil && cap(c.data)-len(c.data) >= n {
		return c
	}
	c := b.pool.get(max(n, int(min(b.size, doubling)), int(min(b.size/4, maxChunk))))
	c.offset = b.size
	b.chunks, b.last = append(b.chunks, c), c
	b.memory += int64(cap(c.data))
	return c
}

func (b *buffer) blocks() [][]byte {
	blocks := make([][]byte, len(b.chunks))
	for i, c := range b.chunks {
		blocks[i] = c.data
	}
	return blocks
}

// ReadAt lets a store send the bytes again when it retries.
func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= b.size {
		return 0, io.EOF
	}
	i := sort.Search(len(b.chunks), func(i int) bool { return b.chunks[i].offset > offset }) - 1
	n := copy(p, b.chunks[i].data[offset-b.chunks[i].offset:])
	for i++; i < len(b.chunks) && n < len(p); i++ {
		n += copy(p[n:], b.chunks[i].data)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// release empties the buffer and hands its chunks back.
func (b *buffer) release() {
	for _, c := range b.chunks {
		b.pool.put(c)
	}
	clear(b.chunks)
	*b = buffer{pool: b.pool, chunks: b.chunks[:0]}
}
