package input

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// csvParser makes a JSON object of strings of each row.
type csvParser struct {
	in       *window
	chars    *charset
	rows     rowSplitter
	header   [][]byte // as written
	keys     [][]byte // `,"name":`
	named    int      // columns after these have no name, and are left out when empty
	padded   bool
	comments bool // the file starts with some
	total    int  // the last row's line, if that is labelled as a total
	started  bool // a row has been read
	out      []byte
}

func newCSVParser(in *window, chars *charset, t *table, info *Info) (*csvParser, error) {
	text := func(b []byte) (string, bool) {
		b, ok := chars.decode(b)
		return strings.Trim(string(b), " \t\r\n\u00a0"), ok
	}
	names := slices.Clone(t.names)
	for _, cell := range t.header {
		name, ok := text(cell)
		if !ok {
			return nil, refuse("its header is not valid UTF-8: name the encoding with --encoding")
		}
		names = append(names, name)
	}
	for _, row := range t.titles {
		title, _ := text(row)
		info.Titles = append(info.Titles, title)
	}
	p := &csvParser{
		in: in, chars: chars, header: t.header, named: t.named, padded: t.padded,
		rows: rowSplitter{delimiter: t.delimiter, most: len(names)},
	}
	p.comments = slices.ContainsFunc(t.titles, func(title []byte) bool { return bytes.HasPrefix(title, []byte("#")) })
	names = uniqueNames(names)
	for _, name := range names {
		p.keys = append(p.keys, append(record.AppendString([]byte{','}, name), ':'))
	}
	info.Columns, info.HeaderLine, info.Guessed = names[:t.named], t.headerLine, t.guessed
	if t.delimiter != '\n' {
		info.Delimiter = t.delimiter
	}
	info.Units = t.unitsLine()
	in.take(t.start)
	return p, nil
}

// uniqueNames names an unnamed column by its position and numbers the repeats,
// taking no name that the header gives to another column.
func uniqueNames(names []string) []string {
	first := make(map[string]int, len(names))
	for i, name := range slices.Backward(names) {
		first[name] = i
	}
	repeats := map[string]int{}
	for i, name := range names {
		if name == "" {
			name = fmt.Sprintf("column_%d", i+1)
		}
		for names[i] = name; ; {
			if at, taken := first[names[i]]; !taken || at == i {
				break
			}
			repeats[name]++
			names[i] = fmt.Sprintf("%s_%d", name, repeats[name]+1)
		}
		first[names[i]] = i
	}
	return names
}

func (p *csvParser) next() (Record, error) {
	rec, err := p.row()
	if err != nil || rec.Rejected != "" {
		return rec, err
	}
	object, ok := p.chars.decode(p.object())
	if !ok {
		rec.Rejected = reasonEncoding
		return rec, nil
	}
	rec.Data = object
	return rec, nil
}

// object writes the cells of the last row as JSON.
func (p *csvParser) object() []byte {
	out := p.out[:0]
	for i, key := range p.keys {
		switch cell := p.cell(i); {
		case len(out) > record.MaxRecordBytes:
		case len(cell) > 0:
			out = record.AppendString(append(out, key...), cell)
		case i < p.named:
			out = append(append(out, key...), "null"...)
		}
	}
	out[0] = '{'
	p.out = append(out, '}')
	return p.out
}

func (p *csvParser) cell(i int) []byte {
	switch {
	case i >= len(p.rows.cells):
		return nil
	case p.padded:
		return bytes.Trim(p.rows.cells[i], " ")
	}
	return p.rows.cells[i]
}

// row consumes the next row that is not blank. Unless it is rejected, its cells
// are in p.rows.
func (p *csvParser) row() (Record, error) {
	in := p.in
	for {
		first := in.peekLine()
		if first == 0 {
			return Record{}, in.err
		} else if first < 0 {
			return p.skipRow()
		}
		size, state := p.rows.split(in.unread[:first])
		if state == rowOpen {
			size, state = p.splitLines()
		}
		if state != rowDone {
			return p.reject(first, state)
		}
		rec := Record{Line: in.line}
		rec.Data = trimLine(in.take(size))
		if !slices.ContainsFunc(p.rows.cells, func(c []byte) bool { return !blank(c) }) {
			continue
		}
		rec.Rejected, p.started = p.notData(rec.Data), true
		if p.total = 0; isTotal(p.rows.cells[0]) && rec.Rejected == "" {
			p.total = rec.Line
		}
		return rec, nil
	}
}

// What the clients of databases, and people, put around a table.
var (
	ruleLine = regexp.MustCompile(`^-{3,}([-+|,;\t ]*--)?$`)
	footer   = regexp.MustCompile(`^(\(\d+ rows?( affected)?\)|\x60{3})$`)
)

// notData says why the last row, which stood on that line, is no record. It is empty for one that is.
func (p *csvParser) notData(line []byte) string {
	switch cells := p.rows.cells; {
	case len(p.header) > 1 && slices.EqualFunc(cells, p.header, bytes.Equal):
		return "row repeats the header"
	case p.comments && isComment(row{raw: line, cells: cells}, p.named):
		return "row is a comment"
	case !p.started && p.header != nil && ruleLine.Match(line), len(cells) == 1 && footer.Match(line):
		return "row is a rule under the header, a count of the rows or a Markdown fence"
	}
	return ""
}

// splitLines cuts a row that has a line end in a quoted cell.
func (p *csvParser) splitLines() (int, rowState) {
	in := p.in
	for more := true; ; more = in.fill() {
		lines := head{data: in.unread, whole: !more && in.failure() == nil}.lines()
		size, state := p.rows.split(lines)
		if state != rowOpen || !more || len(in.unread) > longestLine {
			return size, state
		}
	}
}

// reject gives up on the first line of a row, so that a quote which is never
// closed costs one line and not all that follow.
func (p *csvParser) reject(first int, state rowState) (Record, error) {
	in := p.in
	reason := "row has a quote that is never closed, or is not doubled inside a quoted cell"
	switch state {
	case rowTooWide:
		reason = fmt.Sprintf("row has more cells than the header: it has %d columns; a cell that holds the delimiter needs quotes", len(p.keys))
	case rowOpen:
		if err := in.failure(); err != nil {
			return Record{}, err
		}
		if p.rows.delimiter == '\t' && p.rowFollows(first) {
			if _, state := p.rows.cut(in.unread[:first], false); state == rowDone {
				return in.takePeeked(first), nil
			}
		}
		if len(in.unread) > longestLine && !p.rowFollows(first) {
			return p.skipRow()
		}
	}
	rec := in.takePeeked(first)
	rec.Rejected = reason
	return rec, nil
}

// rowFollows reports whether what starts at the given position is a row, or the
// end, rather than more of a huge cell.
func (p *csvParser) rowFollows(at int) bool {
	rest := p.in.unread[at:]
	_, state := p.rows.split(rest[:lineEnd(rest, 0)])
	return len(rest) == 0 || state == rowDone && len(p.rows.cells) >= p.named
}

// skipRow consumes a row that is too large to hold.
func (p *csvParser) skipRow() (Record, error) {
	quoted, canOpen := false, true
	return p.in.skipRecord(func(b []byte) int {
		for i, c := range b {
			switch {
			case c == '"' && (quoted || canOpen):
				quoted, canOpen = !quoted, true
			case c == '\n' && !quoted:
				return i
			default:
				canOpen = c == p.rows.delimiter
			}
		}
		return -1
	})
}
