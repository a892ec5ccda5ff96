package input

import (
	"bytes"
	"io"
	"strings"

	"golang.org/x/text/encoding"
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
		err = chars.sample(in.head(hasLine).lines())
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
