package input

import (
	"bufio"
	"cmp"
	"compress/bzip2"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxLayers is how many times over an input may be compressed.
	maxLayers = 3
	// maxZstdWindow is the most memory that a zstd input may ask for. It is
	// the default of the zstd tool.
	maxZstdWindow = 128 << 20
	// MaxExpansion is how many times its size a compressed input may expand
	// to, once it has given expansionFloor bytes. Real logs stay under 50.
	MaxExpansion = 250
	// expansionFloor is the size up to which any expansion is accepted.
	expansionFloor = 256 << 20
)

// magicSize is enough of a file to hold any of the signatures below.
const magicSize = 262

// Source is the content of an input, with its compression taken off.
type Source struct {
	content io.Reader
	layers  []string
	closers []func()
}

// Decompress recognises gzip, zstd and bzip2 by content, and passes anything else
// through. Reading fails if the compressed data is damaged or cut short, or
// expands beyond the limit. The caller closes the Source.
func Decompress(src io.Reader, opt Options) (*Source, error) {
	raw := &meter{src: src}
	s := &Source{content: raw}
	for {
		in := newWindow(s.content, opt.Live)
		s.content = in
		magic := string(in.peek(magicSize))
		name := compressionOf(magic)
		var err error
		switch {
		case name == "":
			if err = refuseArchive(magic); err == nil {
				return s, nil
			}
		case len(s.layers) == maxLayers:
			err = refuse("it is compressed more than %d times over: unpack it first", maxLayers)
		default:
			err = s.push(&layer{name: name, raw: raw, ratio: int64(cmp.Or(opt.MaxExpansion, MaxExpansion))})
		}
		if err != nil {
			s.Close()
			return nil, err
		}
	}
}

func (s *Source) push(l *layer) error {
	l.packed = bufio.NewReaderSize(s.content, windowSize)
	switch l.name {
	case "gzip":
		r, err := gzip.NewReader(l.packed)
		if err != nil {
			return l.explain(err)
		}
		r.Multistream(false)
		l.src = r
	case "zstd":
		r, err := zstd.NewReader(l.packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return l.explain(err)
		}
		l.src, s.closers = r, append(s.closers, r.Close)
	default:
		l.src = bzip2.NewReader(l.packed)
	}
	s.content, s.layers = l, append(s.layers, l.name)
	return nil
}

func (s *Source) Read(p []byte) (int, error) { return s.content.Read(p) }

// Compression names the layers that are taken off, the outermost first.
func (s *Source) Compression() string { return strings.Join(s.layers, "+") }

// Close releases the decompressors.
func (s *Source) Close() {
	for _, release := range s.closers {
		release()
	}
}

func compressionOf(magic string) string {
	switch {
	case strings.HasPrefix(magic, "\x1f\x8b"):
		return "gzip"
	case strings.HasPrefix(magic, "\x28\xb5\x2f\xfd"), len(magic) >= 4 && magic[0]&0xf0 == 0x50 && magic[1:4] == "\x2a\x4d\x18":
		return "zstd" // The second is a skippable frame, with which pzstd starts.
	case len(magic) >= 10 && magic[:3] == "BZh" && (magic[4:10] == "1AY&SY" || magic[4:10] == "\x17\x72\x45\x38\x50\x90"):
		return "bzip2"
	}
	return ""
}

// refuseArchive names the binary files that are most often given by mistake.
func refuseArchive(magic string) error {
	for _, kind := range []struct {
		at            int
		magic, advice string
	}{
		{0, "PK\x03\x04", "a zip archive or an Excel workbook: unpack it, or save it as CSV"},
		{0, "\xd0\xcf\x11\xe0", "an Excel workbook or another Office file: save it as CSV"},
		{0, "\xfd7zXZ\x00", "compressed with xz: pipe it in with `xz -dc`"},
		{0, "\x04\x22\x4d\x18", "compressed with lz4: pipe it in with `lz4 -dc`"},
		{0, "7z\xbc\xaf\x27\x1c", "a 7z archive: unpack it first"},
		{0, "PAR1\x15", "a Parquet file: export it as JSON Lines or CSV"},
		{0, "Obj\x01", "an Avro file: export it as JSON Lines or CSV"},
		{0, "SQLite format 3\x00", "a SQLite database: export a table as JSON Lines or CSV"},
		{0, "%PDF-", "a PDF document, which holds no records"},
		{256, "\x00ustar", "a tar archive: unpack it and name the folder"},
	} {
		if len(magic) > kind.at && strings.HasPrefix(magic[kind.at:], kind.magic) {
			return refuse("it is %s", kind.advice)
		}
	}
	return nil
}

// meter counts the bytes of the input as it is stored, and keeps a failed read
// apart from damage.
type meter struct {
	src io.Reader
	n   int64
	err error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.src.Read(p)
	m.n += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

// layer is one decompressor, held to the limit on expansion.
type layer struct {
	name   string
	packed *bufio.Reader
	src    io.Reader
	raw    *meter
	ratio  int64
	n      int64
}

func (l *layer) Read(p []byte) (int, error) {
	n, err := l.src.Read(p)
	if z, ok := l.src.(*gzip.Reader); ok && errors.Is(err, io.EOF) {
		if err = nil; n == 0 { // What has come is handed on before the next member is waited for.
			if err = l.skipPadding(); err == nil {
				err = z.Reset(l.packed)
				z.Multistream(false)
			}
		}
	} else if errors.Is(err, zstd.ErrMagicMismatch) || errors.Is(err, bzip2.StructuralError("bad magic value in continuation file")) {
		err = cmp.Or(l.skipPadding(), err)
	}
	l.n += int64(n)
	if l.n > expansionFloor && l.n/l.ratio > l.raw.n {
		return 0, refuse("it expands to more than %d times its size (%d MiB so far); if that is right, raise --max-expansion", l.ratio, l.n>>20)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = l.explain(err)
	}
	return n, err
}

// skipPadding passes the zeros with which tapes, dd and tar fill a last block, and
// the line end that an editor adds. It returns io.EOF if nothing else follows.
func (l *layer) skipPadding() error {
	for {
		if c, err := l.packed.ReadByte(); err != nil {
			return err
		} else if c != 0 && !isSpace(c) {
			return l.packed.UnreadByte()
		}
	}
}

func (l *layer) explain(err error) error {
	switch {
	case l.raw.err != nil:
		return l.raw.err
	case errors.Is(err, ErrUnreadable):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return refuse("its zstd window is above the limit of %d MiB: pipe it in with `zstd -dc --long=31`", maxZstdWindow>>20)
	}
	return refuse("its %s data is damaged or cut short after %d bytes of content (%v): fetch it again, or pipe in what can be saved with `%s -dc`",
		l.name, l.n, err, l.name)
}
