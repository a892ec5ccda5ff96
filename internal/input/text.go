package input

import (
	"bytes"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

const (
	nameUTF8 = "utf-8"
	name1252 = "windows-1252"

	reasonEncoding = "record is not valid UTF-8, nor is the input Windows-1252: if it has another encoding, name it with --encoding"
)

// DecodeText returns a small document, such as a spec, as UTF-8 with LF line
// ends and no byte order mark. It goes by the same rules as a Reader.
func DecodeText(data []byte) ([]byte, error) {
	in, chars, err := openText(bytes.NewReader(data), Options{})
	if err != nil {
		return nil, err
	}
	text := make([]byte, 0, len(data))
	for {
		rec, err := in.takeLine()
		if err != nil {
			return text, in.failure()
		}
		if rec.Rejected != "" {
			return nil, refuse("line %d: %s", rec.Line, rec.Rejected)
		}
		line, ok := chars.decode(rec.Data)
		if !ok {
			return nil, refuse("line %d is not valid UTF-8: save the file as UTF-8", rec.Line)
		}
		text = append(append(text, line...), '\n')
	}
}

// openText returns src as text in which ASCII stands for itself and lines end
// in LF or CRLF, with the charset that makes UTF-8 of each record.
func openText(src io.Reader, opt Options) (*window, *charset, error) {
	in := newWindow(src, opt.Live)
	name, err := lookupEncoding(opt.Encoding)
	if err != nil {
		return nil, nil, err
	}
	// A byte order mark is surer than a flag, which may be meant for other inputs.
	start := in.peek(1024)
	if marked, size := byteOrderMark(start); marked != "" {
		name = marked
		in.unread = in.unread[size:]
	} else if name == "" {
		name = unmarkedUTF16(start)
	}
	chars := &charset{name: name, fixed: name != ""}
	if name != "" && name != nameUTF8 {
		in = newWindow(transform.NewReader(in, encodingNamed(name).NewDecoder()), opt.Live)
	}
	hasLine := func(h head) bool { return bytes.ContainsAny(h.data, "\r\n") }
	if endsLinesWithCR(in.head(hasLine).data) {
		in = newWindow(&crReader{src: in}, opt.Live)
	}
	if !chars.fixed {
		err = chars.survey(in.head(hasLine).lines())
	}
	return in, chars, err
}

// lookupEncoding returns the canonical name of an encoding, or "" to detect it.
func lookupEncoding(label string) (string, error) {
	switch label = strings.ToLower(label); label {
	case "", "auto":
		return "", nil
	case "utf-32", "utf32", "utf-32le":
		return "utf-32le", nil
	case "utf-32be":
		return label, nil
	case "utf16", "utf16le":
		label = "utf-16le"
	case "utf16be":
		label = "utf-16be"
	case "latin-1", "ansi":
		label = name1252
	}
	enc, err := htmlindex.Get(label)
	if err != nil || enc == encoding.Replacement {
		return "", refuse("--encoding %q is unknown: use a name such as utf-8, utf-16le, windows-1252 or shift_jis", label)
	}
	return htmlindex.Name(enc)
}

func encodingNamed(name string) encoding.Encoding {
	switch name {
	case "utf-32le":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case "utf-32be":
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	}
	if enc, err := htmlindex.Get(name); err == nil {
		return enc
	}
	return unicode.UTF8
}

func byteOrderMark(start []byte) (name string, size int) {
	for _, m := range [][2]string{
		{utf8BOM, nameUTF8},
		{"\xff\xfe\x00\x00", "utf-32le"},
		{"\x00\x00\xfe\xff", "utf-32be"},
		{"\xff\xfe", "utf-16le"},
		{"\xfe\xff", "utf-16be"},
	} {
		if bytes.HasPrefix(start, []byte(m[0])) {
			return m[1], len(m[0])
		}
	}
	return "", 0
}

// unmarkedUTF16 knows UTF-16 by the zero byte beside each ASCII character.
func unmarkedUTF16(start []byte) string {
	var little, big int
	for i := 0; i+1 < len(start); i += 2 {
		switch a, b := start[i], start[i+1]; {
		case b == 0 && (a >= ' ' || isSpace(a)):
			little++
		case a == 0 && (b >= ' ' || isSpace(b)):
			big++
		}
	}
	switch enough := max(2, len(start)/8); {
	case little >= enough && big*8 < little:
		return "utf-16le"
	case big >= enough && little*8 < big:
		return "utf-16be"
	}
	return ""
}

// endsLinesWithCR tells a file from an old Mac, whose quoted cells may hold
// LFs, from one in which a CR is part of some line.
func endsLinesWithCR(start []byte) bool {
	start = bytes.TrimRight(start, "\r")
	first := bytes.IndexAny(start, "\r\n")
	if first < 0 || start[first] != '\r' || bytes.HasPrefix(bytes.TrimLeft(start[first:], "\r"), []byte{'\n'}) {
		return false
	}
	lone := bytes.Count(start, []byte{'\r'}) - bytes.Count(start, []byte("\r\n"))
	return 2*lone >= bytes.Count(start, []byte{'\n'})
}

// crReader turns CR and CRLF into LF.
type crReader struct {
	src     io.Reader
	afterCR bool
}

func (r *crReader) Read(p []byte) (int, error) {
	n, err := r.src.Read(p)
	out := p[:0]
	for _, c := range p[:n] {
		switch {
		case c == '\r':
			out = append(out, '\n')
		case c != '\n' || !r.afterCR:
			out = append(out, c)
		}
		r.afterCR = c == '\r'
	}
	return len(out), err
}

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

// survey weighs the lines of the head, so that the first record that is not
// ASCII is not judged alone.
func (c *charset) survey(text []byte) error {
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
