// Package event is a handler's view of one record.
//
// An Event points into memory that Millrace reuses: read it during the call that
// receives it, change nothing in it, and copy what must outlast the call. What
// its methods return is the caller's to keep.
package event

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// Event is one record of a pipeline's source. A test can write one as a literal.
type Event struct {
	// Data is the record as it came, a message's body or one line of a pack,
	// or what the pipeline's shaping has made of that.
	Data []byte
	// Text says that Data is a line of text, whose one field is "line".
	Text bool
	// Subject is the subject on which the record was published.
	Subject string
	// Header holds the headers of the message that carried the record.
	Header map[string][]string
	// Time is the event time: the pipeline's time field, or else the time at
	// which NATS stored the message.
	Time time.Time
	// Sequence is the message's sequence in the source stream, and Index the
	// record's place in that message. Together they identify the record.
	Sequence uint64
	Index    int
	// Element tells apart, from 1, the records that --unwrap and --explode made
	// of one. It is 0 for any other.
	Element int
	// Stored is when NATS stored the message.
	Stored time.Time
}

// Type returns the record's "type" field, which for a CloudEvent in either mode
// is its type attribute. It is empty if there is none.
func (e Event) Type() string {
	text, _ := e.Field("type")
	return text
}

// Field returns the value at a path, which is written as for --key: "user.name",
// "header:Trace-Id", "subject:2" or "ce:source". A string comes without quotes,
// any other value as JSON. ok is false if the value is missing or null, or if the
// path or the record is malformed.
//
// Each call reads the record again; for many fields Decode is faster.
func (e Event) Field(path string) (text string, ok bool) {
	s, err := e.scan(path)
	defer s.release()
	if err != nil {
		return "", false
	}
	v := s.Value(0)
	return string(v.Text(nil)), !v.Absent()
}

// Number returns the number or numeric string at a path, exactly and with no
// exponent. It reads a CSV cell such as "1.234,5" as the rest of its column is
// read. A missing or null value is an error.
func (e Event) Number(path string) (json.Number, error) {
	s, err := e.scan(path)
	defer s.release()
	if err != nil {
		return "", err
	}
	number, err := s.Number(0)
	if err == nil && number == nil {
		err = fmt.Errorf("field `%s` is %s", path, s.Value(0).Kind)
	}
	return json.Number(number), err
}

// Decode unmarshals the record into v with encoding/json. Of a CloudEvent, in
// either mode, it unmarshals the data.
func (e Event) Decode(v any) error {
	s, err := e.scan("ce:data")
	defer s.release()
	if err != nil {
		return err
	}
	data := s.JSON()
	if s.IsCloudEvent() {
		data = s.Value(0).Raw
	}
	if data == nil {
		return fmt.Errorf("decoding the event into %T: the CloudEvent has no JSON data", v)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("decoding the event: %w", err)
	}
	return nil
}

// scanners keeps compiled paths, since to compile one costs several times as much as to read it.
var scanners = sync.Pool{New: func() any { return &scanner{byPath: map[string]*record.Scanner{}} }}

// mostPaths bounds a scanner's paths, which a handler may build from its events.
const mostPaths = 64

type scanner struct {
	*record.Scanner
	byPath  map[string]*record.Scanner
	message record.Message
	record  record.Record
}

func (s *scanner) release() { scanners.Put(s) }

// scan returns a scanner to release, even with an error.
func (e Event) scan(path string) (s *scanner, err error) {
	s = scanners.Get().(*scanner)
	if s.Scanner = s.byPath[path]; s.Scanner == nil {
		if s.Scanner, err = record.NewScanner(path); err != nil {
			return s, err
		}
		if len(s.byPath) == mostPaths {
			clear(s.byPath)
		}
		s.byPath[path] = s.Scanner
	}
	s.message = record.Message{Seq: e.Sequence, Time: e.Stored, Subject: e.Subject, Header: e.Header}
	s.record = record.Record{Msg: &s.message, Data: e.Data, Text: e.Text}
	return s, s.Scan(&s.record)
}
