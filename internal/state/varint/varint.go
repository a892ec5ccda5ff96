// Package varint reads and writes the fields of the keyed stage's binary formats: variable-length
// integers and byte strings that begin with their length.
//
// A [Reader] never panics and never allocates. After its first failure it yields only zeros, so
// that a decoder checks once, at its end.
package varint

import "encoding/binary"

// AppendBytes appends b after its length.
func AppendBytes[T []byte | string](dst []byte, b T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// A Reader takes fields off the front of some bytes. The zero Reader has none.
type Reader struct {
	data   []byte
	at     int
	failed bool
}

// NewReader reads data, which it does not copy.
func NewReader(data []byte) Reader { return Reader{data: data} }

// Uint reads what binary.AppendUvarint wrote.
func (r *Reader) Uint() uint64 {
	if r.at < len(r.data) && r.data[r.at] < 0x80 {
		r.at++
		return uint64(r.data[r.at-1])
	}
	v, n := binary.Uvarint(r.data[r.at:])
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.at += n
	return v
}

// Int reads what binary.AppendVarint wrote.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Count reads the number of items that follow, each of which takes at least a byte.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.data)-r.at) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads what [AppendBytes] wrote.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	r.at += n
	return r.data[r.at-n : r.at : r.at]
}

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.data[r.at:] }

// Fail marks the data as damaged.
func (r *Reader) Fail() { r.at, r.failed = len(r.data), true }

// Failed reports whether a read has failed.
func (r *Reader) Failed() bool { return r.failed }

// Done reports whether every byte has been read, and no read has failed.
func (r *Reader) Done() bool { return r.at == len(r.data) && !r.failed }
