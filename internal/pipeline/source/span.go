package source

import (
	"context"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

const (
	// spanHeader makes an input's message stand for a pack that is still in the input's file.
	// It names no path: a process reads only the files that its own command was given.
	spanHeader = "Millrace-Span"
	spanFormat = "v=1 offset=%d size=%d records=%d crc=%d"
)

// Files are the inputs that a run reads in place. They are safe for concurrent use.
type Files interface {
	// ReadAt fills data from an offset of the input that has the given ID, and returns the input's name.
	ReadAt(input string, data []byte, offset int64) (name string, err error)
}

type span struct {
	offset        int64
	size, records int
	crc           uint32
}

// Refer replaces the data of an input's message, which stands as it is at an offset of the
// input's file, by a header that says so. Readers of the source get the data back from that file.
func Refer(m *streams.Message, offset int64, records int) {
	m.Header[spanHeader] = []string{fmt.Sprintf(spanFormat, offset, len(m.Data), records, crc32.ChecksumIEEE(m.Data))}
	m.Data = nil
}

// Refers reports whether a message, read from a stream without a Source, has such a header for its data.
func Refers(m *streams.Message) bool { return len(m.Data) == 0 && m.Get(spanHeader) != "" }

// spanOf returns what m stands for, or the zero span. The header means nothing on a user's message.
func (s *Source) spanOf(m *streams.Message) (sp span, err error) {
	text := m.Get(spanHeader)
	if text == "" || !strings.HasPrefix(m.Subject, s.home.Inputs().Prefix) {
		return sp, nil
	}
	_, err = fmt.Sscanf(text, spanFormat, &sp.offset, &sp.size, &sp.records, &sp.crc)
	if err != nil || sp.offset < 0 || sp.size <= 0 || sp.size > 2*record.MaxRecordBytes {
		return span{}, &streams.DamageError{
			Stream: s.Stream, Subject: m.Subject, Seq: m.Seq,
			Detail: fmt.Sprintf("its %s header %.80q is damaged, or from a newer version of Millrace", spanHeader, text),
		}
	}
	return sp, nil
}

// loadSpan gives m the data that it stands for, if any. A file that is not as it was is no gap,
// since the right one may be put back: it is the caller's mistake.
func (s *Source) loadSpan(m *streams.Message, spare *spares) error {
	sp, err := s.spanOf(m)
	if sp.size == 0 {
		return err
	}
	if s.pipeline == nil || s.pipeline.InPlace() == nil {
		return NotInPlace(s.Stream)
	}
	return s.readSpan(s.pipeline.InPlace(), m, sp, spare.take(sp.size))
}

// CheckSpans returns the error that a stage would meet in reading the rest of the source from files.
func (s *Source) CheckSpans(ctx context.Context, files Files) error {
	after, _, err := s.pipeline.Reached(ctx)
	for err == nil {
		var m *streams.Message
		if m, err = s.OldestAfter(ctx, after); m == nil {
			break
		}
		var sp span
		if sp, err = s.spanOf(m); sp.size > 0 {
			err = s.readSpan(files, m, sp, make([]byte, sp.size))
		}
		after = m.Seq
	}
	return err
}

func (s *Source) readSpan(files Files, m *streams.Message, sp span, data []byte) error {
	name, err := files.ReadAt(s.inputOf(m.Subject), data, sp.offset)
	if err == nil && crc32.ChecksumIEEE(data) != sp.crc {
		err = fmt.Errorf("its bytes from %d on have changed", sp.offset)
	}
	if err != nil {
		return spec.Errorf("input %s is read in place: %w; with the file as it was the same command goes on, and with --overwrite it starts again", name, err)
	}
	m.Data = data
	delete(m.Header, spanHeader)
	return nil
}

// NotInPlace is the error of a process that lacks the files in which the records of a stream lie.
func NotInPlace(stream string) error {
	return spec.Errorf("the records of stream %s are still in the files that `millrace run` was given, and only that command can read them; give it again", stream)
}
