// Package program is the one record path: it turns a message into records, and a record into its
// key, time and destination, or into the reason for its dead letter. The stages, --dry-run, audit
// and the publishers all call it, so they cannot disagree.
//
// Its invariants:
//   - What it gives depends on the message and the Config alone: never on a clock, a batch's
//     size or what came before. So a second attempt gives what the first did.
//   - It reads no field that its Config does not name.
//   - It knows neither stage: each says what it needs as paths and as a [Folders].
package program

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/partition"
)

// A Config says what one reader needs of each record. The zero Config only validates records.
type Config struct {
	Shaping
	// Select and Drop say what [Program.Fields] holds of a record. All else sees the whole of it.
	Select, Drop []string

	// Key is the path of the key, if [Program.Key] is to be called.
	Key    string
	Scheme partition.Scheme
	// Time is the path of the event time. Without it, that is the message's time.
	Time, TimeFormat, Timezone string
	// Folders names the destination, if [Program.Place] is to be called.
	Folders Folders
	// Fields are the reader's own paths, which [Program.Fields] finds at the same indexes.
	Fields []string
	// Lines takes a body that is not JSON as a line of text, unless a path needs JSON.
	Lines bool
}

// Folders names a record's destination, from the values at some paths and its event time.
type Folders interface {
	Fields() []string
	Append(dst []byte, values []record.Value, t time.Time) ([]byte, error)
}

// A Program is a compiled Config. It is not safe for concurrent use, and what it returns is valid
// until it is given the next record.
type Program struct {
	scanner *record.Scanner
	keyer   *keying.Keyer
	times   *record.TimeParser // nil unless a field holds the event time
	folders Folders
	lines   bool

	verbatim bool
	expander expander
	shaper   *shaper         // nil unless a step reshapes records
	trimmer  *trimmer        // nil without Select and Drop
	fields   *record.Scanner // is scanner, unless there is a trimmer

	keyField, timeField, folderFields int // indexes in scanner

	current record.Record // here so that it is not allocated for each record
	msg     *record.Message
	values  []record.Value
}

// Compile checks a Config, and returns its program.
func Compile(c Config) (p *Program, err error) {
	p = &Program{folders: c.Folders, verbatim: c.Verbatim}
	paths := slices.Clone(c.Fields)
	if len(c.Select)+len(c.Drop) > 0 {
		if p.trimmer, err = newTrimmer(c.Select, c.Drop); err != nil {
			return nil, err
		}
		if p.fields, err = record.NewScanner(c.paths(c.Fields)...); err != nil {
			return nil, err
		}
		paths = []string{"specversion"} // so that the scanner looks for CloudEvents
	}
	if c.Key != "" {
		if p.keyer, err = keying.New(c.Key, c.Scheme); err != nil {
			return nil, err
		}
		p.keyField, paths = len(paths), append(paths, c.Key)
	}
	if c.Time != "" {
		if p.times, err = record.NewTimeParser(c.TimeFormat, c.Timezone); err != nil {
			return nil, err
		}
		p.timeField, paths = len(paths), append(paths, c.Time)
	}
	if c.Folders != nil {
		p.folderFields, paths = len(paths), append(paths, c.Folders.Fields()...)
		p.values = make([]record.Value, len(paths)-p.folderFields)
	}
	paths = c.paths(paths)
	if p.scanner, err = record.NewScanner(paths...); err != nil {
		return nil, err
	}
	if c.reshapes() {
		if p.shaper, err = newShaper(&c, paths); err != nil {
			return nil, err
		}
		if paths = append(paths, p.shaper.paths()...); len(p.shaper.passes) == 1 {
			p.scanner = p.shaper.passes[0].scanner // so that most records are scanned once
		}
	}
	p.fields = cmp.Or(p.fields, p.scanner)
	// Were a JSON field needed, a broken record would pass as text without it.
	p.lines = c.Lines && !slices.ContainsFunc(paths, func(path string) bool {
		name, ok := record.MemberName(path)
		return ok && name != "line"
	})
	if p.shaper != nil {
		p.shaper.lines = p.lines
	}
	return p, nil
}

// paths returns the reader's paths as a scanner is to take them.
func (c *Config) paths(paths []string) []string {
	paths = slices.Clone(paths)
	for i, path := range paths {
		if c.OldPaths && (path == "message:sequence" || path == "message:time") {
			paths[i] = "field:" + path
		}
	}
	return paths
}

// Records yields what becomes of a message, in order: its shaped records, those that were filtered or are duplicates,
// and one that stands for the message if it holds none. Give each to [record.Tally.Count], and go
// on with those that it accepts. One that a step failed on has the reason in Rejected.
func (p *Program) Records(m *record.Message) iter.Seq[*record.Record] {
	return func(yield func(*record.Record) bool) {
		duplicates, plain := m.Duplicates()
		if len(duplicates) == 0 {
			p.records(m, yield)
			return
		}
		left := duplicates
		p.records(plain, func(r *record.Record) bool {
			if left.Take(r) {
				r.Skipped = record.Duplicate
			}
			return yield(r)
		})
	}
}

func (p *Program) records(m *record.Message, yield func(*record.Record) bool) {
	if encoding := m.Encoding(); encoding != "" && !p.verbatim {
		plain, err := p.expander.expand(m, encoding)
		if err != nil {
			p.current = record.Record{Msg: m, Data: m.Data, Rejected: err.Error()}
			yield(&p.current)
			return
		}
		m = plain
	}
	s, empty := p.shaper, true
	if s != nil {
		// The packs of an input are Millrace's own doing, so there each line is a body.
		if s.startMessage(); s.raw && !m.IsPack() {
			p.current = record.Record{Msg: m, Data: m.Data}
			s.shape(&p.current, yield)
			return
		}
	}
	m.SplitInto(&p.current, func(r *record.Record) bool {
		if empty = false; s != nil {
			return s.shape(r, yield)
		}
		return yield(r)
	})
	if empty && !m.IsEnd() {
		p.current = record.Record{Msg: m, Data: m.Data, Skipped: record.Empty}
		yield(&p.current)
	}
}

// Shape is Records for one record that is split off already.
func (p *Program) Shape(r *record.Record) iter.Seq[*record.Record] {
	return func(yield func(*record.Record) bool) {
		if p.current = *r; p.shaper == nil {
			yield(&p.current)
			return
		}
		p.shaper.startMessage()
		p.shaper.shape(&p.current, yield)
	}
}

// Read makes r the current record. Here and in the methods that ask about that record, an error
// is the reason for its dead letter.
func (p *Program) Read(r *record.Record) error {
	if p.msg = r.Msg; p.trimmer != nil {
		return p.readTrimmed(r)
	}
	if s := p.shaper; s != nil && s.scanned {
		if s.scanned = r == &s.out; s.scanned {
			return nil
		}
	}
	err := p.scanner.Scan(r)
	if err == nil || !p.lines || r.Text || r.Rejected != "" {
		return err
	}
	line, err := asLine(r)
	if err != nil {
		return err
	}
	return p.scanner.Scan(&line)
}

func asLine(r *record.Record) (record.Record, error) {
	line := *r
	if line.Data, line.Text = bytes.TrimRight(r.Data, "\r\n"), true; bytes.IndexByte(line.Data, '\n') >= 0 {
		return line, errors.New("the record is neither a JSON object nor one line of text")
	}
	return line, nil
}

func (p *Program) readTrimmed(r *record.Record) error {
	doc, err := p.scanner.Open(r)
	if err != nil {
		return err
	}
	doc = p.trimmer.trim(doc, p.scanner.IsCloudEvent())
	written := record.Record{Msg: r.Msg, Data: doc}.Whole()
	// A line that is all that is left is still text.
	if line, ok := bytes.CutPrefix(doc, []byte(`{"line":`)); ok && r.Text {
		written.Data, written.Text = record.Value{Kind: record.String, Raw: line[:len(line)-1]}.Text(nil), true
	}
	return p.fields.Scan(&written)
}

// Key is [Program.Read], and returns the record's key and its group.
func (p *Program) Key(r *record.Record) (key []byte, group int, err error) {
	if err := p.Read(r); err != nil {
		return nil, 0, err
	}
	return p.keyer.Key(p.scanner.Value(p.keyField))
}

// ErrSplit is for a publisher to refuse a record with, if [Program.Group] finds it split.
var ErrSplit = errors.New("the record's elements have keys of several key groups, and a message is in only one: leave out --skip-shuffle")

// Group returns the key group in which a publisher must put a record, which it has not shaped, and
// makes that the current record. With an error, it is the group of what can be used of it, or else 0.
// Split says that what is made of the record lies in several groups.
func (p *Program) Group(r *record.Record) (group int, split bool, err error) {
	if p.keyer == nil {
		return 0, false, p.Read(r)
	}
	found := false
	for shaped := range p.Shape(r) {
		if shaped.Skipped != 0 {
			continue
		}
		_, own, reason := p.Key(shaped)
		if err = cmp.Or(err, reason); reason == nil {
			group, split, found = own, split || found && own != group, true
		}
	}
	if p.shaper != nil {
		err = cmp.Or(p.Read(r), err)
	}
	return group, split, err
}

// Place is [Program.Read], and appends the record's destination and returns its event time.
func (p *Program) Place(dst []byte, r *record.Record) (_ []byte, t time.Time, err error) {
	if err := p.Read(r); err != nil {
		return dst, t, err
	}
	if t, err = p.Time(); err != nil {
		return dst, t, err
	}
	for i := range p.values {
		p.values[i] = p.scanner.Value(p.folderFields + i)
	}
	dst, err = p.folders.Append(dst, p.values, t)
	return dst, t, err
}

// Time returns the current record's event time.
func (p *Program) Time() (time.Time, error) {
	if p.times == nil {
		return p.msg.Time, nil
	}
	t, err := p.times.Parse(p.scanner.Value(p.timeField))
	if err != nil {
		return t, fmt.Errorf("time field `%s`: %w", p.scanner.Path(p.timeField), err)
	}
	return t, nil
}

// Fields returns the scanner that holds the current record and [Config.Fields]. It is the same
// for the program's life.
func (p *Program) Fields() *record.Scanner { return p.fields }
