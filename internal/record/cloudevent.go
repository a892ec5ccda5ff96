package record

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// envelope is the members that make a record a CloudEvent. The content decides,
// because the Go SDK sends structured events with no content type.
type envelope struct {
	version, data, base64 *node
}

func (e *envelope) watch(root *node) {
	e.version, e.data, e.base64 = root.add("specversion"), root.add("data"), root.add("data_base64")
}

// IsCloudEvent reports whether the record is a CloudEvent, in either mode. Only
// a scanner with a path into the record or to an attribute looks for one.
func (s *Scanner) IsCloudEvent() bool {
	n := s.envelope.version
	return n != nil && n.pass == s.parser.pass && at(s.doc, n.start) == '"'
}

// decodeData looks for fields in data_base64, where the Go SDK puts JSON that
// it was given as bytes. Their offsets go on from the end of the record.
func (s *Scanner) decodeData() {
	data := s.envelope.data
	encoded := s.first([]*node{s.envelope.base64})
	if encoded.Kind != String || data.pass == s.parser.pass {
		return
	}
	start := len(s.arena)
	arena, err := base64.StdEncoding.AppendDecode(s.arena, encoded.Text(nil))
	if err != nil {
		return
	}
	s.arena = arena
	body := trimBody(s.built(start))
	p := parser{pass: s.parser.pass}
	if at(body, 0) != '{' || p.capture(body, 0, maxNesting-1, data) != len(body) {
		data.forget()
		return
	}
	s.decoded = body
	data.shift(len(s.doc))
}

func (n *node) shift(by int) {
	n.start, n.end = n.start+by, n.end+by
	for _, c := range n.children {
		c.shift(by)
	}
}

type attribute struct{ name, value string }

// appendStructured writes a binary-mode CloudEvent in the JSON event format,
// with its attributes in a fixed order.
func appendStructured(dst []byte, r *Record) ([]byte, error) {
	var room [12]attribute
	attributes, err := appendAttributes(room[:0], r.Msg)
	if err != nil {
		return nil, err
	}
	var media string
	before := byte('{')
	for _, a := range attributes {
		dst = AppendString(append(AppendString(append(dst, before), a.name), ':'), a.value)
		before = ','
		if a.name == "datacontenttype" {
			media = mediaType(a.value)
		}
	}
	if len(r.Data) == 0 {
		return append(dst, '}'), nil
	}

	declared := strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
	if declared || media == "" {
		var p parser
		body := trimBody(r.Data)
		end := p.value(body, 0, maxNesting-1, nil)
		if end == len(body) {
			return append(append(append(dst, `,"data":`...), body...), '}'), nil
		}
		if declared {
			return nil, fmt.Errorf("the CloudEvent's data: %w", p.explain(body, end))
		}
	}
	if (strings.HasPrefix(media, "text/") || strings.HasSuffix(media, "xml")) && utf8.Valid(r.Data) {
		return append(AppendString(append(dst, `,"data":`...), r.Data), '}'), nil
	}
	dst = base64.StdEncoding.AppendEncode(append(dst, `,"data_base64":"`...), r.Data)
	return append(dst, '"', '}'), nil
}

// appendAttributes reads the attributes of a binary-mode CloudEvent, sorted by
// name.
func appendAttributes(attributes []attribute, m *Message) ([]attribute, error) {
	const prefix = "ce-"
	for key, values := range m.Header {
		if len(key) > len(prefix) && strings.EqualFold(key[:len(prefix)], prefix) && len(values) > 0 {
			attributes = append(attributes, attribute{strings.ToLower(key[len(prefix):]), decodeAttribute(values[0])})
		}
	}
	if _, ok := m.HeaderValue("ce-datacontenttype"); !ok {
		if contentType, ok := m.HeaderValue(headerContentType); ok {
			attributes = append(attributes, attribute{"datacontenttype", contentType})
		}
	}
	slices.SortFunc(attributes, func(a, b attribute) int {
		if a.name != b.name {
			return strings.Compare(a.name, b.name)
		}
		return strings.Compare(a.value, b.value)
	})
	attributes = slices.Compact(attributes)
	for i, a := range attributes {
		switch {
		case !utf8.ValidString(a.name) || !utf8.ValidString(a.value):
			return nil, fmt.Errorf("the CloudEvent's attribute %s is not valid UTF-8", excerpt(a.name))
		case a.name == "data" || a.name == "data_base64":
			return nil, fmt.Errorf("the CloudEvent has an attribute with the reserved name %s", excerpt(a.name))
		case i > 0 && a.name == attributes[i-1].name:
			return nil, fmt.Errorf("the CloudEvent has two values for the attribute %s", excerpt(a.name))
		}
	}
	return attributes, nil
}

// decodeAttribute undoes the specification's quoting and percent-encoding. The
// Go SDK applies neither, so a value that no encoder could have written, such
// as "50% off", is taken as it stands.
func decodeAttribute(value string) string {
	if len(value) >= 2 && value[0] == '"' {
		if end, _ := stringEnd([]byte(value), 1); end == len(value) {
			value = string(Value{String, []byte(value)}.Text(nil))
		}
	}
	if !strings.Contains(value, "%") || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r == '"' || r > '~' }) {
		return value
	}
	if plain, err := url.PathUnescape(value); err == nil && utf8.ValidString(plain) {
		return plain
	}
	return value
}
