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

	keyField, timeField, folderFields int // indexes in scanner

	current record.Record // here so that it is not allocated for each record
	msg     *record.Message
	values  []record.Value
}

// Compile checks a Config, and returns its program.
func Compile(c Config) (p *Program, err error) {
	p = &Program{folders: c.Folders}
	paths := slices.Clone(c.Fields)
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
	// Were a JSON field needed, a broken record would pass as text without it.
	p.lines = c.Lines && !slices.ContainsFunc(paths, func(path string) bool {
		name, ok := record.MemberName(path)
		return ok && name != "line"
	})
	p.scanner, err = record.NewScanner(paths...)
	return p, err
}

// Records yields the records of a message, in order: none, one or many. Each is for [Program.Read].
func (p *Program) Records(m *record.Message) iter.Seq[*record.Record] {
	return func(yield func(*record.Record) bool) {
		for p.current = range record.Split(m) {
			if !yield(&p.current) {
				return
			}
		}
	}
}

// Read makes r the current record. Here and in the methods that ask about that record, an error
// is the reason for its dead letter.
func (p *Program) Read(r *record.Record) error {
	p.msg = r.Msg
	err := p.scanner.Scan(r)
	if err == nil || !p.lines || r.Text || r.Rejected != "" {
		return err
	}
	text := record.Record{Msg: r.Msg, Index: r.Index, Data: bytes.TrimRight(r.Data, "\r\n"), Text: true}
	if bytes.IndexByte(text.Data, '\n') >= 0 {
		return errors.New("the record is neither a JSON object nor one line of text")
	}
	return p.scanner.Scan(&text)
}

// Key is [Program.Read], and returns the record's key and its group.
func (p *Program) Key(r *record.Record) (key []byte, group int, err error) {
	if err := p.Read(r); err != nil {
		return nil, 0, err
	}
	return p.keyer.Key(p.scanner.Value(p.keyField))
}

// Group returns the key group in which a publisher must put a record, or 0 if there is no key.
func (p *Program) Group(r *record.Record) (group int, err error) {
	if p.keyer == nil {
		return 0, p.Read(r)
	}
	_, group, err = p.Key(r)
	return group, err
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
func (p *Program) Fields() *record.Scanner { return p.scanner }
