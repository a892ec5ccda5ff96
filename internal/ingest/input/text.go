package input

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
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
func DecodeText(data []byte) (text []byte, err error) {
	in, chars, err := openText(bytes.NewReader(data), Options{})
	if err != nil {
		return nil, err
	}
	for {
		rec, err := in.takeLine()
		if err != nil {
			return text, in.failure()
		}
		line, ok := chars.decode(rec.Data)
		if !ok || rec.Rejected != "" {
			return nil, refuse("line %d: %s", rec.Line, cmp.Or(rec.Rejected, "it is not valid UTF-8: save the file as UTF-8"))
		}
		text = append(append(text, line...), '\n')
	}
}

// openText returns src as text in which ASCII stands for itself and lines end
// in LF or CRLF, with the charset that makes UTF-8 of each record.
func openText(src io.Reader, opt Options) (*window, *charset, error) {
	in := newWindow(src, opt.Live)
	// A log that is truncated under its writer starts with a hole.
	if string(in.peek(4)) == "\x00\x00\x00\x00" {
		for in.skipZeros(); len(in.unread) == 0; in.skipZeros() {
			if !in.fill() {
				return nil, nil, cmp.Or(in.failure(), refuse("it holds nothing but zero bytes: fetch it again"))
			}
		}
	}
	// A byte order mark is surer than a flag, which may be meant for other inputs.
	enc, name, err := lookupEncoding(cmp.Or(in.takeMark(), opt.encoding(), unmarkedUTF16(in.peek(1024))))
	if err != nil {
		return nil, nil, err
	}
	if name != "" && name != nameUTF8 {
		in = newWindow(transform.NewReader(in, enc.NewDecoder()), opt.Live)
	}
	hasLine := func(h head) bool { return bytes.ContainsAny(h.data, "\r\n") }
	if endsLinesWithCR(in.head(hasLine).data) {
		in = newWindow(&crReader{src: in}, opt.Live)
	}
	if name != "" {
		return in, &charset{name: name, named: true}, nil
	}
	chars, err := weigh(in.head(hasLine).lines())
	return in, chars, err
}

func (w *window) skipZeros() { w.take(len(w.unread) - len(bytes.TrimLeft(w.unread, "\x00"))) }

// lookupEncoding returns an encoding and its canonical name, or none for "".
func lookupEncoding(label string) (encoding.Encoding, string, error) {
	switch label {
	case "":
		return nil, "", nil
	case "utf-32le":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), label, nil
	case "utf-32be":
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), label, nil
	}
	enc, err := htmlindex.Get(label)
	if err != nil || enc == encoding.Replacement {
		return nil, "", refuse("--encoding %q is unknown: use a name such as utf-8, utf-16le, windows-1252 or shift_jis", label)
	}
	name, err := htmlindex.Name(enc)
	return enc, name, err
}

// takeMark consumes a byte order mark, and returns the encoding that it names.
func (w *window) takeMark() string {
	for _, m := range [][2]string{
		{utf8BOM, nameUTF8}, {"\xff\xfe\x00\x00", "utf-32le"}, {"\x00\x00\xfe\xff", "utf-32be"}, {"\xff\xfe", "utf-16le"}, {"\xfe\xff", "utf-16be"},
	} {
		if strings.HasPrefix(string(w.peek(4)), m[0]) {
			w.take(len(m[0]))
			return m[1]
		}
	}
	return ""
}

// unmarkedUTF16 knows UTF-16 by the zero byte beside each ASCII character.
func unmarkedUTF16(start []byte) string {
	var zeros [2]int
	for i, c := range start {
		if c == 0 {
			zeros[i%2]++
		}
	}
	for i, name := range []string{"utf-16be", "utf-16le"} {
		if zeros[i] >= max(2, len(start)/8) && zeros[i] > 8*zeros[1-i] {
			return name
		}
	}
	return ""
}

// charset reads a record that is not UTF-8 as Windows-1252, unless the input's
// encoding is named or is mostly UTF-8.
type charset struct {
	name    string
	named   bool
	balance int // of the records beyond ASCII, those in UTF-8 less the others
}

// weigh starts from the lines of the head, so that the first record is not judged alone.
func weigh(text []byte) (*charset, error) {
	c, foreign, isJSON := &charset{name: nameUTF8}, 0, jsonFormat(head{data: text}) != ""
	for line := range bytes.Lines(text) {
		switch {
		case isASCII(line):
		case utf8.Valid(line):
			c.balance++
		case !otherScript(line):
			c.balance--
		case !looksBinary(line) && (!isJSON || bytes.ContainsRune(line, '"')): // Else it is mere damage.
			foreign++
		}
	}
	if c.balance < 0 {
		c.name = name1252
	}
	if foreign > max(1, c.balance, -c.balance/4) && !looksBinary(text) {
		return nil, refuse("its text is neither UTF-8 nor Windows-1252: name the encoding with --encoding (windows-1251, shift_jis, gbk, ...)")
	}
	return c, nil
}

// decode returns a record as UTF-8, or false and the record as it was.
func (c *charset) decode(b []byte) ([]byte, bool) {
	switch {
	case isASCII(b):
		return b, true
	case utf8.Valid(b):
		c.balance++
		return b, true
	case c.named || c.balance > 0 || otherScript(b):
		return b, false
	}
	text, err := charmap.Windows1252.NewDecoder().Bytes(b)
	if err != nil || bytes.ContainsAny(text, "\x00\ufffd") {
		return b, false
	}
	c.name, c.balance = name1252, c.balance-1
	return text, true
}

func isASCII(b []byte) bool {
	var seen uint64
	for ; len(b) >= 16; b = b[16:] {
		seen |= binary.LittleEndian.Uint64(b) | binary.LittleEndian.Uint64(b[8:])
	}
	for _, c := range b {
		seen |= uint64(c)
	}
	return seen&0x8080808080808080 == 0
}

// otherScript reports a run of bytes beyond ASCII that no Western word has, but
// every Russian, Greek or Chinese one does.
func otherScript(b []byte) bool {
	run := 0
	for i := 0; i < len(b) && run < 5; i++ {
		if b[i] < utf8.RuneSelf {
			run = 0
		} else if i == 0 || b[i] != b[i-1] { // A rule of dashes or dots is no word.
			run++
		}
	}
	return run == 5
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
