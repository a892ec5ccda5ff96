package ingest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/record"
)

// sampleBytes ends a sample early when its records are large.
const sampleBytes = 4 << 20

const (
	// filesAtOnce bounds the decompressors, each of which may hold a large window.
	filesAtOnce = 4

	stdinName = "stdin"
	note1252  = "is not UTF-8, and is read as Windows-1252; if that is wrong, name its --encoding"
)

// file is one input.
type file struct {
	name    string
	opt     input.Options
	id      string // of its content, without compression
	reading string // of all that decides how the content is cut into records
	info    input.Info

	sums           // of its bytes as stored; what is appended after Open is not read
	spool *os.File // for what cannot be read twice
	live  *pump

	inPlace bool // its packs are published as places in it, where they can be

	styles map[string]record.Style
	styled numberFields // what styles was worked out for
}

func (f *file) failed(err error) error { return fmt.Errorf("input %s: %w", f.name, err) }

// openAll opens files a few at a time, and returns the error of the first that has
// one. A pipe may block for ever, so it is opened once those before it are.
func openAll(ctx context.Context, files []*file, stdin io.Reader, opt Options) error {
	var opening errgroup.Group
	opening.SetLimit(min(runtime.GOMAXPROCS(0), filesAtOnce))
	errs := make([]error, len(files))
	for i, f := range files {
		if info, err := os.Stat(f.name); (f.name == stdinPath || err != nil || !info.Mode().IsRegular()) && opening.Wait() != nil {
			break
		}
		opening.Go(func() error {
			if err := f.open(ctx, stdin, opt); err != nil {
				errs[i] = f.failed(err)
			}
			return errs[i]
		})
	}
	_ = opening.Wait() // errs has the errors in the order of the files.
	return cmp.Or(errs...)
}

func (f *file) open(ctx context.Context, stdin io.Reader, opt Options) error {
	src, once, isStdin := stdin, true, f.name == stdinPath
	if isStdin {
		f.name = stdinName
	} else {
		handle, err := os.Open(f.name)
		if err != nil {
			return refusal{errors.Unwrap(err)}
		}
		defer handle.Close()
		src, once = handle, !isRegular(handle)
	}
	switch {
	case isStdin && opt.Follow && !isRegular(stdin):
		f.id, f.reading, f.live, f.opt.Live = digest(rand.Text()), "live", newPump(stdin), true
		f.live.gather(ctx)
	case once:
		if err := f.spoolFrom(ctx, src, opt.SpoolDir); err != nil {
			return err
		}
	default:
		if err := f.identify(ctx, src); err != nil {
			return err
		}
	}
	return f.inspect(ctx, func(r *input.Reader) error {
		f.info = r.Info()
		if f.live == nil {
			skipped := cmp.Or(f.info.HeaderLine, -len(f.info.Titles))
			f.reading = digest(fmt.Sprintln(f.info.Format, f.info.Encoding, f.info.Delimiter, skipped, f.info.Columns))[:8]
		}
		return nil
	})
}

func isRegular(src io.Reader) bool {
	handle, ok := src.(*os.File)
	if !ok {
		return false
	}
	info, err := handle.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (f *file) spoolFrom(ctx context.Context, src io.Reader, dir string) (err error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return fmt.Errorf("making a folder for a copy of it: %w", err)
		}
	}
	if f.spool, err = os.CreateTemp(dir, "millrace-input-"); err != nil {
		return fmt.Errorf("keeping a copy of it: %w", err)
	}
	// Without a name, not even a kill leaves it behind. Windows refuses; close tries again.
	_ = os.Remove(f.spool.Name())
	p := newPump(src)
	defer p.stop()
	return f.identify(ctx, io.TeeReader(p.reader(ctx, nil), f.spool))
}

// identify hashes the content. As that takes off the compression, a damaged or
// endless archive is refused before any of it is published.
func (f *file) identify(ctx context.Context, src io.Reader) error {
	content, err := input.Decompress(&tally{ctx: ctx, src: io.TeeReader(src, &f.sums)}, f.opt)
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	f.id = hex.EncodeToString(hash.Sum(nil)[:idBytes])
	return nil
}

func (f *file) close() {
	if f.live != nil {
		f.live.stop()
	}
	if f.spool != nil {
		_ = f.spool.Close()
		_ = os.Remove(f.spool.Name())
	}
}

// read calls use with a reader from the start of a file that is not live, and
// with the count of the stored bytes that it has taken.
func (f *file) read(ctx context.Context, use func(*input.Reader, *tally) error) error {
	handle := f.spool
	if handle == nil {
		var err error
		if handle, err = os.Open(f.name); err != nil {
			return err
		}
		defer handle.Close()
	}
	return f.parse(&tally{ctx: ctx, src: f.reread(handle)}, use)
}

func (f *file) parse(stored *tally, use func(*input.Reader, *tally) error) error {
	r, err := input.NewReader(stored, f.name, f.opt)
	if err != nil {
		return err
	}
	defer r.Close()
	return use(r, stored)
}

// inspect is read that also serves a live input, from what it has given so far.
// That is not consumed, and what is wrong with it is left for Publish to find.
func (f *file) inspect(ctx context.Context, use func(*input.Reader) error) error {
	look := func(r *input.Reader, _ *tally) error { return use(r) }
	if f.live == nil {
		return f.read(ctx, look)
	}
	err := f.parse(&tally{ctx: ctx, src: f.live.gathered()}, look)
	if errors.Is(err, errNotYet) {
		return nil
	}
	return err
}

// first returns up to n of the first records, as a stage will see them.
func (f *file) first(ctx context.Context, n int, styles map[string]record.Style) (records []record.Record, err error) {
	err = f.messages(ctx, n, sampleBytes, styles, func(m *record.Message) { records = slices.AppendSeq(records, record.Split(m)) })
	return records, err
}

// messages visits the messages that would hold the first n records, or about their first size bytes.
func (f *file) messages(ctx context.Context, n, size int, styles map[string]record.Style, visit func(*record.Message)) error {
	return f.inspect(ctx, func(r *input.Reader) error {
		pack := record.Pack{Input: f.name, Text: r.Info().Format == input.Text, Styles: styles}
		flush := func() {
			visit(&record.Message{Time: time.Now().UTC(), Header: pack.Header(), Data: bytes.Clone(pack.Bytes())})
			pack.Reset()
		}
		defer flush()
		for ; n > 0 && size > 0; n-- {
			rec, err := r.Next()
			if err != nil {
				return ignoreEOF(err)
			}
			if rec.Rejected != "" || pack.Full(packBytes) {
				flush()
			}
			if size -= len(rec.Data); rec.Rejected == "" {
				pack.Add(rec.Data, rec.Line)
			} else {
				visit(&record.Message{Header: record.RejectedHeader(f.name, rec.Line, rec.Rejected), Data: bytes.Clone(rec.Data)})
			}
		}
		return nil
	})
}

func (f *file) guessed1252(info input.Info) bool {
	return info.Encoding == "windows-1252" && f.opt.Encoding == ""
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// tally counts the bytes that are read, and stops when ctx ends.
type tally struct {
	ctx  context.Context
	src  io.Reader
	size int64
}

func (t *tally) Read(p []byte) (int, error) {
	if err := t.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := t.src.Read(p)
	t.size += int64(n)
	return n, err
}
