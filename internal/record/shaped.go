package record

import (
	"maps"
	"strings"
)

// Skip is why a stage only counts a record.
type Skip uint8

const (
	// Filtered is a record that --where left out, or whose array had no element.
	Filtered Skip = iota + 1
	// Empty stands for a message that holds no record, such as a KV delete.
	Empty
	// Duplicate is a record that --dedupe left out.
	Duplicate
)

// A Tally accounts for what is in no file, state or dead letter:
//
//	records read + Exploded = records kept + dead letters + Filtered + Duplicates
type Tally struct {
	Filtered int64 `json:"filtered,omitempty"`
	// Exploded is the records that --unwrap and --explode added: all but the first of each array.
	Exploded int64 `json:"exploded,omitempty"`
	// Empty is the messages that held no record.
	Empty      int64 `json:"empty,omitempty"`
	Duplicates int64 `json:"duplicates,omitempty"`
}

// Count takes account of a record, and reports whether the stage is to use it.
func (t *Tally) Count(r *Record) (use bool) {
	if r.Element > 1 {
		t.Exploded++
	}
	switch r.Skipped {
	case Filtered:
		t.Filtered++
	case Empty:
		t.Empty++
	case Duplicate:
		t.Duplicates++
	}
	return r.Skipped == 0
}

// Fields gives the counts in the order in which they are stored.
func (t *Tally) Fields() []*int64 { return []*int64{&t.Filtered, &t.Exploded, &t.Empty, &t.Duplicates} }

// Add adds another's counts.
func (t *Tally) Add(other Tally) {
	theirs := other.Fields()
	for i, n := range t.Fields() {
		*n += *theirs[i]
	}
}

// Raise makes each count at least the other's.
func (t *Tally) Raise(other Tally) {
	theirs := other.Fields()
	for i, n := range t.Fields() {
		*n = max(*n, *theirs[i])
	}
}

// An Origin knows the record that a shaped one was made from.
type Origin interface {
	// Source is valid as long as the shaped record is.
	Source() Record
}

// Source returns the record as it came, with only its own element of an array that was unwrapped
// or exploded. Shaped afresh, that gives r and nothing else.
func (r Record) Source() Record {
	if r.Origin == nil {
		return r
	}
	source := r.Origin.Source()
	source.Index, source.Element, source.Replay = r.Index, r.Element, r.Replay
	return source
}

// Structured returns the message to which a record belongs once it is rewritten as JSON: m itself,
// unless its headers would make that JSON the data of a binary CloudEvent.
func (m *Message) Structured() *Message {
	if m.kind() != binaryEvent {
		return m
	}
	return m.Without("ce-specversion")
}

// Without returns a copy of the message that lacks a header, in whatever case it is written.
func (m *Message) Without(header string) *Message {
	other := *m
	other.Header = maps.Clone(m.Header)
	maps.DeleteFunc(other.Header, func(name string, _ []string) bool { return strings.EqualFold(name, header) })
	return &other
}

// EncodingHeader names how a body is compressed.
const EncodingHeader = "Content-Encoding"

// Encoding returns how the body is compressed, or "". Another Content-Encoding, such as the UTF-8
// that some clients put there, says nothing about the body.
func (m *Message) Encoding() string {
	if len(m.Header) == 0 || len(m.Data) == 0 {
		return ""
	}
	name, _ := m.HeaderValue(EncodingHeader)
	switch name = strings.ToLower(strings.TrimSpace(name)); name {
	case "gzip", "x-gzip", "zstd", "s2", "snappy", "x-snappy-framed":
		return name
	}
	return ""
}

// IsEnd reports whether the message is the marker that follows an input's last pack.
func (m *Message) IsEnd() bool { return m.own(headerKind) == kindEnd }

// Open is Scan for a caller that edits the record. It returns the record as [Scanner.JSON] does, with
// JSON that was in a CloudEvent's data_base64 as its data, and [Scanner.Span] refers to that.
func (s *Scanner) Open(r *Record) ([]byte, error) {
	if err := s.Scan(r); err != nil || s.doc != nil && s.decoded == nil && !s.parser.newlines {
		return s.doc, err
	}
	doc := s.JSON()
	if s.decoded != nil {
		start, before := len(s.arena), byte('{')
		for name, v := range Members(doc) {
			if s.arena = append(s.arena, before); string(name) == s.envelope.base64.name {
				s.arena = appendCompact(append(s.arena, `"data":`...), s.decoded)
			} else {
				s.arena = append(append(AppendString(s.arena, name), ':'), v.Raw...)
			}
			before = ','
		}
		s.arena = append(s.arena, '}')
		doc = s.built(start)
	}
	s.parser.pass++
	s.parser.newlines, s.decoded = false, nil
	return doc, s.parse(doc)
}

// Extend makes doc the current record without reading all of it again. It must be what
// [Scanner.Open] returned, with more members from the comma at index from. If it reports false, call Scan.
func (s *Scanner) Extend(doc []byte, from int) bool {
	s.doc, s.text = doc, nil
	base64 := s.envelope.base64 // which only Scan decodes
	return s.parser.object(doc, from, maxNesting, &s.root) == len(doc) && (base64 == nil || base64.pass != s.parser.pass)
}

// Span returns where the value at path i lies in what [Scanner.Open] returned. It is empty if the
// value is missing or not in the body. With inData, the path was found in a CloudEvent's data.
func (s *Scanner) Span(i int) (start, end int, inData bool) {
	f := &s.fields[i]
	n := s.found(f.nodes)
	if inData = n == nil && s.IsCloudEvent(); inData {
		n = s.found(f.inData)
	}
	if n == nil {
		return 0, 0, false
	}
	return n.start, n.end, inData
}
