package record

import (
	"bytes"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// maxPackStylesBytes bounds the header that holds a pack's number styles.
const maxPackStylesBytes = 16 << 10

const (
	// StylesHeader gives the styles of a message's fields.
	StylesHeader = headerNumbers
	// UnknownStyles is the value of that header with which every field is Unsettled.
	UnknownStyles = "=unsettled"
)

// Style is how the strings of one column write numbers.
type Style uint8

const (
	// Plain is 1234.5, with no separators. JSON strings are read so.
	Plain Style = iota
	// DecimalPoint is 1,234.5; spaces and apostrophes also part thousands.
	DecimalPoint
	// DecimalComma is 1.234,5; spaces and apostrophes also part thousands.
	DecimalComma
	// Unsettled takes a cell that only one of the other styles can read, and
	// refuses one such as 1,234.
	Unsettled
)

// String returns the style's name in a pack's header.
func (s Style) String() string { return [...]string{"plain", "point", "comma", "unsettled"}[s] }

// DetectStyle decides a column's style from sample cells. Cells that are not
// numbers are ignored. commaLikely says that the file hints at decimal commas,
// as semicolons between its cells do: only then is 1.234 in doubt.
//
// If the cells disagree, or some can be read in two ways and none settles it,
// the style is Unsettled and the error says why. That matters only for a column
// that is needed as a number.
func DetectStyle(cells []string, commaLikely bool) (Style, error) {
	var point, comma, doubtful string // a cell that shows each
	grouped := false
	for _, cell := range cells {
		text := bytes.TrimSpace([]byte(cell))
		_, plainOK := ParseNumeral(text, Plain)
		_, pointOK := ParseNumeral(text, DecimalPoint)
		_, commaOK := ParseNumeral(text, DecimalComma)
		grouped = grouped || pointOK && !plainOK
		switch {
		case pointOK && commaOK:
			if bytes.ContainsRune(text, ',') || commaLikely && bytes.ContainsRune(text, '.') {
				doubtful = cell
			}
		case pointOK:
			point = cell
		case commaOK:
			comma = cell
		}
	}
	switch {
	case point != "" && comma != "":
		return Unsettled, fmt.Errorf("%s has a decimal point but %s has a decimal comma", excerpt(point), excerpt(comma))
	case comma != "":
		return DecimalComma, nil
	case point != "":
		return DecimalPoint, nil
	case doubtful != "":
		return Unsettled, fmt.Errorf("%s can be read with a decimal point or a decimal comma", excerpt(doubtful))
	case commaLikely || grouped:
		return Unsettled, nil
	default:
		return Plain, nil
	}
}

// styleSet holds the style of each field.
type styleSet map[string]Style

// otherFields is the entry of a styleSet for the fields that have none.
const otherFields = ""

func (s styleSet) of(name string) Style {
	if style, ok := s[name]; ok {
		return style
	}
	return s[otherFields]
}

// encodeStyles keeps the header within its limit: if a very wide table leaves no
// room for some fields, they become Unsettled, which misreads nothing.
func encodeStyles(styles styleSet) string {
	encode := func(others Style) (header string, complete bool) {
		var entries []string
		if others != Plain {
			entries = append(entries, "="+others.String())
		}
		size := 0
		for _, name := range slices.Sorted(maps.Keys(styles)) {
			if name == otherFields || styles[name] == others {
				continue
			}
			entry := url.QueryEscape(name) + "=" + styles[name].String()
			if size += len(entry) + 1; size <= maxPackStylesBytes {
				entries = append(entries, entry)
			}
		}
		return strings.Join(entries, "&"), size <= maxPackStylesBytes
	}
	header, complete := encode(styles[otherFields])
	if !complete {
		header, _ = encode(Unsettled)
	}
	return header
}

// decodeStyles takes a style that it does not know as Unsettled.
func decodeStyles(header string) styleSet {
	values, _ := url.ParseQuery(header) // It keeps the pairs that it can read.
	styles := make(styleSet, len(values))
	for name := range values {
		style := Plain
		for style < Unsettled && style.String() != values.Get(name) {
			style++
		}
		styles[name] = style
	}
	return styles
}
