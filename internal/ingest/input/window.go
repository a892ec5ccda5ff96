package input

import (
	"bytes"
	"errors"
	"io"

	"github.com/millrace/millrace/internal/record"
)

// HeadBytes is how much of an input is looked at to tell its format,
// encoding and CSV dialect.
const HeadBytes = 256 << 10

const (
	windowSize = 64 << 10
	// longestLine is a record at the limit with a byte order mark and CRLF.
	longestLine = record.MaxRecordBytes + 5
	utf8BOM     = "\xef\xbb\xbf"
	// filler ends files that were padded to a block, or written by DOS and its heirs.
	filler = "\x00\x1a"
)

// window is a buffered reader whose unread bytes can be looked at, grown to the
// size of a record and gone over again, which recovery from a broken record
// needs and bufio does not offer.
type window struct {
	src    io.Reader
	live   bool // take what one read gives, rather than wait for a full buffer
	plain  bool // src is the input as it is stored
	buf    []byte
	unread []byte // within buf
	err    error  // of src, which is not read after it
	line   int    // of unread[0]
	offset int64  // of unread[0]
}

func newWindow(src io.Reader, live bool) *window { return &window{src: src, live: live, line: 1} }

// fill adds to the unread bytes, which may move. It reports false at the end.
func (w *window) fill() bool {
	if w.err != nil {
		return false
	}
	have := len(w.unread)
	if cap(w.unread)-have < windowSize/2 {
		if 2*have >= len(w.buf) {
			w.buf = make([]byte, max(windowSize, min(4*have, longestLine+windowSize), have+windowSize))
		}
		w.unread = w.buf[:copy(w.buf, w.unread)]
	}
	for w.err == nil && len(w.unread) < cap(w.unread) && (!w.live || len(w.unread) == have) {
		var n int
		n, w.err = w.src.Read(w.unread[len(w.unread):cap(w.unread)])
		w.unread = w.unread[:len(w.unread)+n]
	}
	return len(w.unread) > have
}

// failure returns the error of the source, unless that is its end.
func (w *window) failure() error {
	if errors.Is(w.err, io.EOF) {
		return nil
	}
	return w.err
}

// take consumes n bytes. They stay valid until the next fill.
func (w *window) take(n int) []byte {
	taken := w.unread[:n]
	w.line += bytes.Count(taken, []byte{'\n'})
	w.offset += int64(n)
	w.unread = w.unread[n:]
	return taken
}

// Read lets another layer go on from the unread bytes.
func (w *window) Read(p []byte) (int, error) {
	if len(w.unread) > 0 {
		n := copy(p, w.unread)
		w.unread = w.unread[n:]
		return n, nil
	}
	if w.err != nil {
		return 0, w.err
	}
	return w.src.Read(p)
}

// peek returns the first n unread bytes, or fewer if the input ends or, when it
// is live, once a line is there.
func (w *window) peek(n int) []byte {
	for len(w.unread) < n && (!w.live || bytes.IndexByte(w.unread, '\n') < 0) && w.fill() {
		continue
	}
	return w.unread[:min(n, len(w.unread))]
}

// head is the start of an input.
type head struct {
	data  []byte
	whole bool // nothing follows
}

// lines returns the head without a last line that is cut short, unless it has no other.
func (h head) lines() []byte {
	if i := bytes.LastIndexByte(h.data, '\n'); i >= 0 && !h.whole {
		return h.data[:i+1]
	}
	return h.data
}

// head looks ahead by HeadBytes or, on a live input, until enough says so.
func (w *window) head(enough func(head) bool) head {
	for len(w.unread) <= HeadBytes {
		if w.live && enough(head{data: w.unread}) {
			return head{data: w.unread}
		}
		if !w.fill() {
			return head{data: w.unread, whole: true}
		}
	}
	return head{data: w.unread[:HeadBytes]}
}

// peekLine returns the length of the next line with its line end, 0 at the end
// of the input, or -1 for a line that is too long to hold.
func (w *window) peekLine() int {
	for from := 0; ; {
		if i := bytes.IndexByte(w.unread[from:], '\n'); i >= 0 {
			return from + i + 1
		}
		if from = len(w.unread); from > longestLine {
			return -1
		}
		if !w.fill() {
			if w.failure() != nil {
				return 0 // Half a line must not pass for a last line.
			}
			return from
		}
	}
}

// takeLine consumes a line. One that is too long comes back rejected.
func (w *window) takeLine() (Record, error) {
	switch n := w.peekLine(); n {
	case 0:
		return Record{}, w.err
	case -1:
		return w.skipRecord(func(b []byte) int { return bytes.IndexByte(b, '\n') })
	default:
		return w.takePeeked(n), nil
	}
}

// takePeeked consumes the line that peekLine found.
func (w *window) takePeeked(n int) Record {
	rec := Record{Data: trimLine(w.unread[:n]), Line: w.line}
	w.line++
	if w.offset += int64(n); w.plain && len(rec.Data) == n-1 && w.unread[n-1] == '\n' {
		rec.End = w.offset
	}
	w.unread = w.unread[n:]
	return rec
}

// skipRecord consumes a record that is too large to hold. The function end is
// given each piece once, and returns where in it the record ends, or -1.
func (w *window) skipRecord(end func([]byte) int) (Record, error) {
	excerpt := bytes.Clone(w.unread[:min(len(w.unread), ExcerptBytes)])
	line, start := w.line, w.offset
	for {
		if i := end(w.unread); i >= 0 {
			w.take(i)
			break
		}
		w.take(len(w.unread))
		if !w.fill() {
			break
		}
	}
	return tooLarge(excerpt, w.offset-start, line), w.failure()
}

// trimLine takes off the line end or a file's filler, and what stands at the start
// of a line: the zeros that a crash leaves, and the byte order mark of a joined file.
func trimLine(b []byte) []byte {
	if n := len(b); n > 0 && b[n-1] == '\n' {
		b = b[:n-1]
	} else {
		b = bytes.TrimRight(b, filler)
	}
	for len(b) > 0 && b[len(b)-1] == '\r' {
		b = b[:len(b)-1]
	}
	b = b[leadingZeros(b):]
	if len(b) >= 3 && string(b[:3]) == utf8BOM {
		return b[3:]
	}
	return b
}

// leadingZeros counts the zero bytes before a line's text. A line that has none keeps them.
func leadingZeros(b []byte) int {
	if len(b) == 0 || b[0] != 0 {
		return 0
	}
	rest := bytes.TrimLeft(b, "\x00")
	if len(rest) == 0 || rest[0] == '\r' || rest[0] == '\n' {
		return 0
	}
	return len(b) - len(rest)
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func blank(b []byte) bool {
	for _, c := range b {
		if !isSpace(c) {
			return false
		}
	}
	return true
}
