package record

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Scanner validates records and looks up a fixed list of fields in them. What
// it returns is valid until the next Scan. It is not safe for concurrent use.
type Scanner struct {
	fields   []field
	root     node
	envelope envelope
	parser   parser

	msg     *Message
	doc     []byte // the record as a JSON object
	decoded []byte // a CloudEvent's data_base64, if it held JSON
	arena   []byte // holds whatever had to be built for this record
	text    []byte // the record, if it is a line of text

	stylesHeader string // what the styles were read from
	styles       styleSet
}

// NewScanner returns a scanner for the given paths; Value takes an index into
// them. A path is a member's name, names joined by dots, "subject:",
// "subject:N", "header:NAME", "ce:ATTRIBUTE", "message:sequence" or
// "message:time". After "field:" comes a member's
// path, whatever it starts with.
func NewScanner(paths ...string) (*Scanner, error) {
	s := &Scanner{fields: make([]field, len(paths))}
	for i, path := range paths {
		f, err := parseField(path)
		if err != nil {
			return nil, err
		}
		switch f.origin {
		case fromBody:
			s.envelope.watch(&s.root)
			f.nodes = s.root.addPath(f.name)
			f.inData = s.envelope.data.addPath(f.name)
		case fromAttribute:
			s.envelope.watch(&s.root)
			f.nodes = []*node{s.root.add(f.name)}
		case fromSubject, fromHeader, fromSequence, fromTime:
		}
		s.fields[i] = f
	}
	return s, nil
}

// Scan validates the record and finds its fields. The text of an error is the
// reason for the record's dead letter; after one, every field is missing.
func (s *Scanner) Scan(r *Record) error {
	s.parser.pass++
	s.parser.newlines, s.parser.tooDeep = false, false
	s.msg, s.doc, s.decoded, s.text, s.arena = r.Msg, nil, nil, nil, s.arena[:0]
	err := s.scan(r)
	if err != nil {
		s.parser.pass++
		s.msg, s.doc, s.text = nil, nil, nil
	}
	return err
}

func (s *Scanner) scan(r *Record) error {
	switch {
	case r.Rejected != "":
		return errors.New(r.Rejected)
	case len(r.Data) > MaxRecordBytes:
		return fmt.Errorf("the record has %d bytes, over the limit of %d", len(r.Data), MaxRecordBytes)
	case r.Text:
		if !utf8.Valid(r.Data) {
			return errors.New("the text is not valid UTF-8")
		}
		if s.text = r.Data; s.envelope.data == nil && len(r.Data) > 0 {
			return nil // nobody has needed it as JSON yet
		}
		return s.parse(s.wrapText(r.Data))
	case !r.whole && r.Msg.kind() == binaryEvent:
		doc, err := appendStructured(s.arena, r)
		if err != nil {
			return err
		}
		s.arena = doc
		return s.parse(s.built(0))
	default:
		return s.parse(trimBody(r.Data))
	}
}

func (s *Scanner) wrapText(line []byte) []byte {
	start := len(s.arena)
	s.arena = append(AppendString(append(s.arena, `{"line":`...), line), '}')
	return s.built(start)
}

// built returns what was added to the arena from start on.
func (s *Scanner) built(start int) []byte { return s.arena[start:len(s.arena):len(s.arena)] }

func (s *Scanner) parse(doc []byte) error {
	end := s.parser.value(doc, 0, maxNesting, &s.root)
	if end != len(doc) {
		return s.parser.explain(doc, end)
	}
	if doc[0] != '{' {
		return fmt.Errorf("the record is %s, not a JSON object", valueOf(doc).Kind)
	}
	s.doc = doc
	if s.IsCloudEvent() {
		s.decodeData()
	}
	return nil
}

// explain says why doc is not one JSON value, given what value returned for it.
func (p *parser) explain(doc []byte, end int) error {
	if end >= 0 {
		end = p.space(doc, end)
		return fmt.Errorf("invalid JSON: %s follows the value, at byte %d", excerpt(string(doc[end:])), end+1)
	}
	i := ^end
	r, size := utf8.DecodeRune(doc[min(i, len(doc)):])
	switch {
	case p.tooDeep:
		return fmt.Errorf("the record is nested more than %d deep", maxNesting)
	case bytes.HasPrefix(doc, []byte("\x1f\x8b")) || bytes.HasPrefix(doc, []byte("\x28\xb5\x2f\xfd")):
		return errors.New("the record is compressed; publish it uncompressed, or as a file")
	case isUTF16(doc):
		return errors.New("the record is UTF-16 that is not JSON objects; publish it as UTF-8")
	case size == 0:
		return errors.New("invalid JSON: it ends too soon")
	case r == utf8.RuneError && size == 1:
		return fmt.Errorf("the record is not valid UTF-8, at byte %d", i+1)
	default:
		return fmt.Errorf("invalid JSON: unexpected %s at byte %d", excerpt(string(r)), i+1)
	}
}

// ParseValue reads text as one JSON value of any kind, and puts it on one line.
func ParseValue(text []byte) (Value, error) {
	var p parser
	text = trimBody(text)
	if end := p.value(text, 0, maxNesting, nil); end != len(text) {
		return Value{}, p.explain(text, end)
	} else if p.newlines {
		text = appendCompact(nil, text)
	}
	return valueOf(text), nil
}

// Path returns path i as it was given.
func (s *Scanner) Path(i int) string { return s.fields[i].path }

// Value returns the field at path i.
func (s *Scanner) Value(i int) Value {
	f := &s.fields[i]
	if f.origin == fromBody {
		if n := f.nodes[0]; n.pass == s.parser.pass && n.start < len(s.doc) {
			return valueOf(s.doc[n.start:n.end:n.end])
		}
	}
	return s.lookUp(f)
}

func (s *Scanner) lookUp(f *field) Value {
	switch f.origin {
	case fromBody:
		v := s.first(f.nodes)
		if v.Kind == Missing && s.IsCloudEvent() {
			return s.first(f.inData)
		}
		return v
	case fromAttribute:
		if s.IsCloudEvent() {
			return s.first(f.nodes)
		}
	case fromHeader:
		if value, ok := s.msg.HeaderValue(f.name); ok {
			return s.quote(value)
		}
	case fromSequence, fromTime:
		if s.msg != nil {
			return s.ofMessage(f.origin)
		}
	case fromSubject:
		if s.msg != nil {
			if token := subjectToken(s.msg.Subject, f.token); token != "" {
				return s.quote(token)
			}
		}
	}
	return Value{}
}

func (s *Scanner) found(nodes []*node) *node {
	for _, n := range nodes {
		if n.pass == s.parser.pass && s.doc != nil {
			return n
		}
	}
	return nil
}

func (s *Scanner) first(nodes []*node) Value {
	switch n := s.found(nodes); {
	case n == nil:
		return Value{}
	case n.start >= len(s.doc):
		start, end := n.start-len(s.doc), n.end-len(s.doc)
		return valueOf(s.decoded[start:end:end])
	default:
		return valueOf(s.doc[n.start:n.end:n.end])
	}
}

// HeaderText returns a header or a subject, which NATS lets hold any bytes, as UTF-8.
// Those that are not are read as Latin-1, so that they stay distinct.
func HeaderText(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var latin strings.Builder
	for i := range len(text) {
		latin.WriteRune(rune(text[i]))
	}
	return latin.String()
}

// quote makes a value of a header or a subject.
func (s *Scanner) quote(text string) Value {
	start := len(s.arena)
	s.arena = AppendString(s.arena, HeaderText(text))
	return Value{String, s.built(start)}
}

// ofMessage returns message:sequence or message:time.
func (s *Scanner) ofMessage(o origin) Value {
	start := len(s.arena)
	if o == fromSequence {
		s.arena = strconv.AppendUint(s.arena, s.msg.Seq, 10)
	} else {
		s.arena = append(s.msg.Time.UTC().AppendFormat(append(s.arena, '"'), time.RFC3339Nano), '"')
	}
	return valueOf(s.built(start))
}

// Number returns the number or numeric string at path i as Value.AppendNumber does,
// in the style that the record's pack gives that field. It returns nil for a
// missing or null value. An error names the field.
func (s *Scanner) Number(i int) ([]byte, error) {
	v := s.Value(i)
	if v.Absent() {
		return nil, nil
	}
	if v.Kind == Number && isPlainDecimal(v.Raw) {
		return v.Raw, nil
	}
	s.readStyles()
	start := len(s.arena)
	arena, err := v.AppendNumber(s.arena, s.fields[i].style)
	if err != nil {
		return nil, fmt.Errorf("field `%s`: %w", s.fields[i].path, err)
	}
	s.arena = arena
	return s.built(start), nil
}

// Style returns the style that the record's pack gives the numbers of a field.
func (s *Scanner) Style(name string) Style {
	s.readStyles()
	return s.styles.of(name)
}

// StyleAt is Style for the field at path i.
func (s *Scanner) StyleAt(i int) Style {
	s.readStyles()
	return s.fields[i].style
}

func (s *Scanner) readStyles() {
	header := s.msg.own(headerNumbers)
	if header != s.stylesHeader {
		s.styles = decodeStyles(header)
		for i := range s.fields {
			s.fields[i].style = s.styles.of(s.fields[i].name)
		}
	}
	// Keeping the newer of two equal strings makes the next comparison free.
	s.stylesHeader = header
}

// Line returns the record if it is a line of text, and otherwise nil.
func (s *Scanner) Line() []byte { return s.text }

// JSON returns the record as a JSON object on one line, without a newline. That
// is its own bytes, unless it is pretty-printed, a line of text ({"line":...})
// or a binary CloudEvent (its structured form).
func (s *Scanner) JSON() []byte {
	if s.doc == nil && s.text != nil {
		return s.wrapText(s.text)
	}
	if !s.parser.newlines {
		return s.doc
	}
	start := len(s.arena)
	s.arena = appendCompact(s.arena, s.doc)
	return s.built(start)
}
