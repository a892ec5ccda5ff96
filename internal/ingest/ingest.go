// Package ingest adds the records of files to a pipeline's own stream.
//
// Open resolves and identifies the inputs, Check and Preview hold their first
// records against a spec, and Publish appends them. Invariants:
//   - An input is known by its content, and its records are added once, however
//     often publishing is interrupted, repeated or raced.
//   - The messages depend on the input and the spec alone, never on timing. A
//     live input is the exception: it has no content to be known by.
//   - Open and Check write nothing but a spool file that leaves no trace.
//
// An error that is due to the inputs or the options is an input.ErrUnreadable.
package ingest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/record"
)

// sampleRecords is how many of an input's first records are checked against
// the spec before anything is written.
const sampleRecords = 1000

// Options say how inputs are found and read.
type Options struct {
	input.Options
	// SpoolDir holds a copy of standard input, or of a pipe, while it is in use.
	// Empty means the system's temporary folder.
	SpoolDir string
	// Follow streams standard input as it comes, unless it is a regular file.
	Follow bool
	// Skip lists folders that a folder or a glob does not lead into, such as the
	// target and the data directory.
	Skip []string
}

// Flags returns the options that users set. Setting a flag changes o.
func (o *Options) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("input", pflag.ContinueOnError)
	f.SortFlags = false
	f.StringVar(&o.Format, "input-format", "", "`format` of the inputs: jsonl, json, csv, tsv or text (detected)")
	f.StringVar(&o.Encoding, "encoding", "", "text `encoding` of the inputs, such as utf-16le or windows-1251 (detected)")
	f.StringVar(&o.Delimiter, "delimiter", "", "CSV delimiter: a `character`, or comma, semicolon, tab, pipe or space (detected)")
	f.StringVar(&o.Header, "header", "", "`line` of the CSV header; for a file with none, \"none\" or NAME,NAME,... (detected)")
	f.StringVar(&o.Decimal, "decimal", "", "decimal `mark` of numbers in text: point or comma (detected for each column)")
	f.IntVar(&o.MaxExpansion, "max-expansion", input.MaxExpansion, "refuse a large compressed input that expands more than this many `times`")
	return f
}

// Inputs are the inputs of one command. They are not safe for concurrent use.
type Inputs struct {
	opt    Options
	files  []*file // those with records, each content once, a live one last
	all    []*file // to close
	sample []record.Record
	notes  []string
}

// Open finds the files that paths name (files, folders, globs, and "-" for
// stdin), reads each through to identify it, and detects what it holds. The
// caller closes the result.
func Open(ctx context.Context, paths []string, stdin io.Reader, opt Options) (*Inputs, error) {
	if err := opt.Validate(); err != nil {
		return nil, err
	}
	in := &Inputs{opt: opt}
	if err := in.open(ctx, paths, stdin); err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

func (in *Inputs) open(ctx context.Context, paths []string, stdin io.Reader) error {
	names, err := resolve(paths, in.opt.Skip, in.note)
	if err != nil {
		return err
	}
	for _, name := range names {
		in.all = append(in.all, &file{name: name, opt: in.opt.Options})
	}
	if err := openAll(ctx, in.all, stdin, in.opt); err != nil {
		return err
	}
	var live []*file
	seen, sampled := map[string]*file{}, 0
	for _, f := range in.all {
		switch first := seen[f.id]; {
		case first != nil:
			in.note("%s has the same content as %s: its records are added once", f.name, first.name)
			continue
		case f.live != nil:
			live = append(live, f)
		case f.info.Format == input.Empty:
			continue
		default:
			seen[f.id], in.files = f, append(in.files, f)
		}
		in.describe(f)
		if len(in.sample) >= sampleRecords || sampled >= sampleBytes {
			continue
		}
		records, err := f.first(ctx, sampleRecords-len(in.sample), nil)
		if err != nil {
			return f.failed(err)
		}
		for _, r := range records {
			in.sample, sampled = append(in.sample, r), sampled+len(r.Data)
		}
	}
	in.files = append(in.files, live...)
	mayBeCSV := func(f *file) bool { return f.info.Format == input.CSV || f.info.Format == "" }
	if in.opt.Delimiter+in.opt.Header != "" && len(in.files) > 0 && !slices.ContainsFunc(in.files, mayBeCSV) {
		in.note("--delimiter and --header have no effect, since no input is read as CSV; --input-format csv would")
	}
	isText := func(f *file) bool { return f.info.Format == input.Text }
	if i := slices.IndexFunc(in.files, isText); i >= 0 && !in.Text() {
		in.note("%s is read as lines of text, unlike other inputs", in.files[i].name)
	}
	return nil
}

// describe notes what was detected that the user might not expect.
func (in *Inputs) describe(f *file) {
	if f.info.Guessed {
		in.note("%s is read as CSV with the columns %.200q; if it is plain text, give --input-format text", f.name, strings.Join(f.info.Columns, ", "))
	}
	if titles := f.info.Titles; len(titles) > 0 && f.info.HeaderLine == 0 {
		in.note("%s: left out above its first row: %.200q", f.name, strings.Join(titles, "\n"))
	} else if len(titles) > 0 {
		in.note("%s: the header is line %d; left out above it: %.200q", f.name, f.info.HeaderLine, strings.Join(titles, "\n"))
	}
	if f.info.Units > 0 {
		in.note("%s: line %d looks like units, and is a record all the same", f.name, f.info.Units)
	}
	if f.guessed1252(f.info) {
		in.note("%s %s", f.name, note1252)
	}
}

func (in *Inputs) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(in.notes, note) {
		in.notes = append(in.notes, note)
	}
}

// Notes returns what the user should be told, from Open and from Check: content
// given twice, rows and files left out, a guessed encoding.
func (in *Inputs) Notes() []string { return slices.Clone(in.notes) }

// Size returns the bytes that Publish reads, as they are stored. A live input has none.
func (in *Inputs) Size() (size int64) {
	for _, f := range in.files {
		size += f.size
	}
	return size
}

// Paths returns the files that were named, standard input left out.
func (in *Inputs) Paths() (paths []string) {
	for _, f := range in.all {
		if f.live == nil && f.spool == nil {
			paths = append(paths, f.name)
		}
	}
	return paths
}

// Live reports whether standard input is streamed.
func (in *Inputs) Live() bool { return len(in.files) > 0 && in.files[len(in.files)-1].live != nil }

// Text reports whether there are inputs and all are lines of text.
func (in *Inputs) Text() bool {
	return len(in.files) > 0 && !slices.ContainsFunc(in.files, func(f *file) bool { return f.info.Format != input.Text })
}

// Sample returns the first records, as a stage will see them.
func (in *Inputs) Sample() []record.Record { return slices.Clone(in.sample) }

// Fingerprint stands for the inputs' contents and the way they are read, whatever
// their names and order. A live input adds nothing to it.
func (in *Inputs) Fingerprint() string {
	var parts []string
	for _, f := range in.files {
		if f.live == nil {
			mark, _ := f.opt.DecimalMark() // Open has validated it.
			parts = append(parts, fmt.Sprintln(f.id, f.reading, mark))
		}
	}
	slices.Sort(parts)
	return digest(strings.Join(parts, ""))
}

// Close removes the spool files and stops reading a live input.
func (in *Inputs) Close() {
	for _, f := range in.all {
		f.close()
	}
}

// idBytes is how much of a SHA-256 identifies an input.
const idBytes = 16

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:idBytes])
}

// refusal is an error that trying again will not mend.
type refusal struct{ error }

func (refusal) Is(target error) bool { return errors.Is(target, input.ErrUnreadable) }

func (r refusal) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }
