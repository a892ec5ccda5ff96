package source

import (
	"context"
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
	return m.Get(compressedHeader) != "" && strings.HasPrefix(m.Subject, s.home.Inputs().Prefix)
}

// restore gives a message of a published file its body, unless that is damaged or lacks a piece.
func (s *Source) restore(ctx context.Context, m *streams.Message, spare *spares) (whole bool, err error) {
	if err := s.loadSpan(m, spare); err != nil {
		return false, err
	}
	if whole, err := s.loadBlob(ctx, m); !whole || !s.compressed(m) {
		return whole, err
	}
	if how := m.Get(compressedHeader); how != compression {
		return false, &streams.DamageError{Stream: s.Stream, Subject: m.Subject, Seq: m.Seq, Detail: "it is compressed with " + how + "; upgrade Millrace"}
	}
	size, damage := s2.DecodedLen(m.Data)
	if damage == nil && size <= 2*record.MaxRecordBytes {
		m.Data, damage = s2.Decode(spare.take(size), m.Data)
		whole = damage == nil
	}
	delete(m.Header, compressedHeader)
	return whole, nil
}

// sizeOf is the size of m's data as a reader of the source gets it, but for a
// large record, which counts as it is stored.
func (s *Source) sizeOf(m *streams.Message) (size int) {
	switch {
	case len(m.Data) == 0:
		_, size = s.blobOf(m)
		sp, _ := s.spanOf(m) // its reader reports any damage
		size += sp.size
	case s.compressed(m):
		size, _ = s2.DecodedLen(m.Data) // its reader reports any damage
	default:
		size = len(m.Data)
	}
	return size
}
