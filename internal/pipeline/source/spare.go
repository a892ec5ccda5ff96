package source

import "github.com/millrace/millrace/internal/streams"

// A Reader keeps up to maxSpares bodies of between these sizes to load later ones into.
const maxSpares, leastSpare, largestSpare = 4, 64 << 10, 2 * expandedBytes

// spares is memory for bodies. A nil *spares has none.
type spares [][]byte

// Recycle hands back a batch of which the caller keeps no body, nor any part of one.
// That spares the reader of a file's packs as much garbage as the file has bytes.
func (r *Reader) Recycle(batch streams.Batch) {
	for i := 0; r.s.packed && i < len(batch.Messages) && len(r.spare) < maxSpares; i++ {
		if data := batch.Messages[i].Data; cap(data) >= leastSpare && cap(data) <= largestSpare {
			r.spare = append(r.spare, data)
		}
	}
}

// take returns so many bytes, of any content.
func (s *spares) take(size int) []byte {
	for s != nil && len(*s) > 0 {
		data := (*s)[len(*s)-1]
		if *s = (*s)[:len(*s)-1]; cap(data) >= size {
			return data[:size]
		}
	}
	return make([]byte, size, size+size/64) // packs are of about one size
}
