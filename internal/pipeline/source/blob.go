package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/streams"
)

// blobHeader makes an input's message stand for a body that is stored in
// pieces. Its value is the subject of the pieces, and the body's size.
const blobHeader = "Millrace-Blob"

// PutBlob stores the data of m, a message of the given input that is too large
// for NATS, and returns the message to append in its place. Record is the index
// of its first record in the input. Readers of the source get m back whole.
func (s *Source) PutBlob(ctx context.Context, input string, record int64, m streams.Message) (streams.Message, error) {
	blobs := s.layout.Blobs()
	// A piece is named by its offset, so a repeat stores the same bytes again.
	name := blobs.Subject(input, strconv.FormatInt(record, 10), strconv.Itoa(len(m.Data)))
	offset := 0
	for piece := range slices.Chunk(m.Data, blobs.MaxData()) {
		if _, err := blobs.Publish(ctx, streams.Message{Subject: name + "." + strconv.Itoa(offset), Data: piece}); err != nil {
			return m, err
		}
		offset += len(piece)
	}
	header := map[string][]string{blobHeader: {fmt.Sprint(name, " ", len(m.Data))}}
	maps.Copy(header, m.Header)
	return streams.Message{Subject: m.Subject, Header: header}, nil
}

// blobOf returns what m stands for. The header means nothing on a user's message.
func (s *Source) blobOf(m *streams.Message) (name string, size int) {
	name, digits, ok := strings.Cut(m.Get(blobHeader), " ")
	if !ok || !strings.HasPrefix(m.Subject, s.home.Inputs().Prefix) {
		return "", 0
	}
	size, _ = strconv.Atoi(digits)
	return name, size
}

// loadBlob gives m the body that it stands for, if any, unless a piece of that is gone.
func (s *Source) loadBlob(ctx context.Context, m *streams.Message) (whole bool, err error) {
	name, size := s.blobOf(m)
	var data []byte
	for len(data) < size {
		piece, err := s.home.Blobs().Last(ctx, name+"."+strconv.Itoa(len(data)))
		if err != nil {
			return false, err
		}
		if piece == nil || len(piece.Data) == 0 {
			return false, nil
		}
		data = append(slices.Grow(data, size-len(data)), piece.Data...)
	}
	if size > 0 {
		m.Data = data
		delete(m.Header, blobHeader)
	}
	return true, nil
}
