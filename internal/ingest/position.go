package ingest

import (
	"fmt"

	"github.com/millrace/millrace/internal/streams"
)

const (
	positionHeader = "Millrace-Published"
	positionFormat = "v=1 reading=%s records=%d chunk=%d done=%d end=%t"
)

// position says which of an input's records are in the stream. It counts
// records rather than packs, so it holds whatever size the packs have.
type position struct {
	// records is how many of the first records are all in.
	records int64
	// Of the chunk records after those, sorted by key group, the first done are
	// in too. Both are 0 between chunks, and always when nothing is partitioned.
	chunk, done int64
	// end says that the input has no more.
	end bool
}

func (p position) count() int64 { return p.records + p.done }

// advance returns the position n records further on.
func (p position) advance(n int64) position {
	if p.done += n; p.done >= p.chunk {
		return position{records: p.count()}
	}
	return p
}

// settled drops a chunk of which nothing is in yet.
func (p position) settled() position {
	if p.done == 0 {
		p.chunk = 0
	}
	return p
}

func (p position) header(reading string) string {
	return fmt.Sprintf(positionFormat, reading, p.records, p.chunk, p.done, p.end)
}

func parsePosition(stream string, m *streams.Message) (p position, reading string, err error) {
	text := m.Get(positionHeader)
	_, err = fmt.Sscanf(text, positionFormat, &reading, &p.records, &p.chunk, &p.done, &p.end)
	sound := p.records >= 0 && (p.done == 0 && p.chunk == 0 || 0 < p.done && p.done < p.chunk && !p.end)
	if err != nil || !sound || p.header(reading) != text {
		return position{}, "", &streams.DamageError{
			Stream: stream, Subject: m.Subject, Seq: m.Seq,
			Detail: fmt.Sprintf("its %s header %.80q is damaged, or from a newer version of Millrace", positionHeader, text),
		}
	}
	return p, reading, nil
}
