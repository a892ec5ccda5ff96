package source

import (
	"strings"

	"github.com/klauspost/compress/s2"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// compressedHeader marks an input's message whose data is one S2 block.
	compressedHeader = "Millrace-Compressed"
	compression      = "s2"
	// leastCompressed is the size below which compressing saves too little.
	leastCompressed = 4 << 10
)

// Compress shrinks the data of an input's message, into scratch if that has the
// room. The server copies, sums, syncs and caches each byte that it is given,
// which costs several times more. Readers of the source get the data back as it was.
func Compress(m *streams.Message, scratch []byte) []byte {
	if len(m.Data) < leastCompressed {
		return scratch
	}
	scratch = s2.Encode(scratch[:cap(scratch)], m.Data)
	if len(scratch) < len(m.Data)-len(m.Data)/8 {
		m.Data, m.Header[compressedHeader] = scratch, []string{compression}
	}
	return scratch
}

// compressed reports whether Compress changed m. The header means nothing on a user's message.
func (s *Source) compressed(m *streams.Message) bool {
	return m.Get(compressedHeader) != "" && strings.HasPrefix(m.Subject, s.layout.Inputs().Prefix)
}

func (s *Source) expand(m *streams.Message) error {
	if !s.compressed(m) {
		return nil
	}
	damage := &streams.DamageError{Stream: s.Stream, Subject: m.Subject, Seq: m.Seq}
	if how := m.Get(compressedHeader); how != compression {
		damage.Detail = "it is compressed with " + how + "; upgrade Millrace"
		return damage
	}
	size, err := s2.DecodedLen(m.Data)
	if err == nil && size <= 2*record.MaxRecordBytes {
		if m.Data, err = s2.Decode(nil, m.Data); err == nil {
			delete(m.Header, compressedHeader)
			return nil
		}
	}
	damage.Detail = "its compressed data is damaged"
	return damage
}

// sizeOf is the size of m's data as a reader of the source gets it, but for a
// large record, which counts as it is stored.
func (s *Source) sizeOf(m *streams.Message) (size int) {
	switch {
	case len(m.Data) == 0:
		_, size = s.blobOf(m)
	case s.compressed(m):
		size, _ = s2.DecodedLen(m.Data) // its reader reports any damage
	default:
		size = len(m.Data)
	}
	return size
}
