package input

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// charset tells UTF-8 from Windows-1252 record by record. One verdict from the
// head would misread a file whose first accent comes late, and would let one
// damaged line garble all the others.
type charset struct {
	name   string
	fixed  bool // the text is meant to be UTF-8 by now
	modern int  // records seen with UTF-8 beyond ASCII
	legacy int  // records seen that only Windows-1252 explains
	buf    []byte
}

// sample weighs the lines of the head, so that the first record that is not
// ASCII is not judged alone.
func (c *charset) sample(text []byte) error {
	foreign, isJSON := 0, jsonFormat(head{data: text}) != ""
	for line := range bytes.Lines(text) {
		switch {
		case isASCII(line):
		case utf8.Valid(line):
			c.modern++
		case otherScript(line):
			if !looksBinary(line) && (!isJSON || bytes.ContainsRune(line, '"')) { // Else it is mere damage.
				foreign++
			}
		case fits1252(line):
			c.legacy++
		}
	}
	c.name = nameUTF8
	if c.legacy > c.modern {
		c.name = name1252
	}
	if foreign > 1 && foreign > c.modern+c.legacy/4 && !looksBinary(text) {
		return refuse("its text is neither UTF-8 nor Windows-1252: name the encoding with --encoding (windows-1251, shift_jis, gbk, ...)")
	}
	return nil
}

// decode returns a record as UTF-8, or false and the record as it was. The
// result is valid until the next call.
func (c *charset) decode(b []byte) ([]byte, bool) {
	if c.fixed {
		return b, utf8.Valid(b)
	}
	if isASCII(b) {
		return b, true
	}
	if utf8.Valid(b) {
		if c.legacy <= c.modern || !utf8ByChance(b) {
			c.modern++
			return b, true
		}
	} else if c.modern > c.legacy || !fits1252(b) || otherScript(b) {
		return b, false
	}
	c.legacy++
	c.name = name1252
	c.buf = c.buf[:0]
	for _, ch := range b {
		c.buf = utf8.AppendRune(c.buf, charmap.Windows1252.DecodeByte(ch))
	}
	return c.buf, true
}

func isASCII(b []byte) bool {
	var seen uint64
	for ; len(b) >= 32; b = b[32:] {
		seen |= word(b) | word(b[8:]) | word(b[16:]) | word(b[24:])
	}
	for ; len(b) >= 8; b = b[8:] {
		seen |= word(b)
	}
	for _, c := range b {
		seen |= uint64(c)
	}
	return seen&highBits == 0
}

// fits1252 reports whether b has none of the bytes that Windows-1252 leaves
// undefined, and is not UTF-8 with a flaw.
func fits1252(b []byte) bool {
	if bytes.Contains(b, []byte("\xff\xfe")) || bytes.Contains(b, []byte("\xfe\xff")) {
		return false // A piece of UTF-16.
	}
	for len(b) > 0 {
		r, size := utf8.DecodeRune(b)
		if size > 1 && !utf8ByChance(b[:size]) {
			return false
		}
		if r == 0 || charmap.Windows1252.DecodeByte(b[0]) == utf8.RuneError {
			return false
		}
		b = b[size:]
	}
	return true
}

// utf8ByChance reports whether all that is not ASCII in the valid UTF-8 b could
// be a Western word's last letter before punctuation, as in „Fuß“ or «CAFÉ».
func utf8ByChance(b []byte) bool {
	for _, r := range string(b) {
		if r >= utf8.RuneSelf && !bytes.Contains([]byte("\xc8\xc9\xcc\xd2\xd3\xd9\xdf"), utf8.AppendRune(nil, r)[:1]) {
			return false
		}
	}
	return true
}

// otherScript reports a run of bytes beyond ASCII that no Western word has, but
// every Russian, Greek or Chinese one does.
func otherScript(b []byte) bool {
	run := 0
	for i, c := range b {
		if c < utf8.RuneSelf {
			run = 0
		} else if i == 0 || c != b[i-1] { // A rule of dashes or dots is no word.
			run++
		}
		if run == 5 {
			return true
		}
	}
	return false
}
