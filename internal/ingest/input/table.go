package input

import (
	"bytes"
	"slices"
)

// maxColumns is the most columns that a CSV input may have: as many as a
// spreadsheet holds.
const maxColumns = 16384

const (
	delimiters  = "\t,;|"
	sampledRows = 200

	headerAdvice = "give the header's line with --header N or, if there is none, use --header none or --header NAME,NAME,..."
)

// table is the layout of a CSV input.
type table struct {
	delimiter  byte     // '\n' for a single column
	header     [][]byte // the cells of the header, if there is one
	names      []string // if there is none
	named      int      // the columns up to the last that has a name or data
	headerLine int
	titles     [][]byte
	start      int  // where the data starts
	guessed    bool // neither a name nor a flag says that it is CSV
	padded     bool // spaces beside the delimiters are layout

	data       []row // the first rows
	matches    int   // rows, with the header, that are as wide as the table
	extraLines int   // that those rows take beyond their first
	doubt      error // why the header cannot be told
}

// row is one of the first rows of an input, read with a delimiter on trial.
type row struct {
	cells      [][]byte // nil if it could not be cut
	raw        []byte
	line       int
	start, end int
	afterGap   bool
}

// findTable lays out an input that is known to be CSV.
func findTable(h head, opt Options) (*table, error) {
	delimiter, err := opt.delimiter()
	if err != nil {
		return nil, err
	}
	line, names, err := opt.header()
	if err != nil {
		return nil, err
	}
	t, err := bestTable(h, delimiter, line)
	if err != nil {
		return nil, err
	}
	if t.doubt != nil {
		return nil, t.doubt
	}
	if names != nil {
		t.names, t.named = names, len(names)
	}
	return t, nil
}

// guessTable lays out an input that could as well be text. It returns nil unless
// the input has a header of names and rows that keep to it.
func guessTable(h head) (*table, error) {
	_, declared := cutSepLine(h.data)
	t, err := bestTable(h, 0, 0)
	if declared == 0 && (t.delimiter == '\n' || !t.convincing()) {
		return nil, nil
	}
	if err == nil {
		err = t.doubt
	}
	return t, err
}

// bestTable tries the delimiters, and takes the one that most rows agree on.
// With an error, the table is one of those that fit equally well.
func bestTable(h head, delimiter byte, headerLine int) (*table, error) {
	text := h.lines()
	rest, declared := cutSepLine(text)
	try := func(d byte) *table {
		return layOut(readRows(text, len(text)-len(rest), d, headerLine), d, headerLine, h.whole)
	}
	if delimiter != 0 {
		return try(delimiter), nil
	}
	if declared != 0 {
		return try(declared), nil
	}
	var best, rival *table
	for _, d := range []byte(delimiters) {
		switch t := try(d); {
		case t.width() < 2:
		case best == nil || t.compare(best) > 0:
			best, rival = t, nil
		case t.compare(best) == 0:
			rival = t
		}
	}
	if single := try('\n'); best == nil || single.doubt == nil && best.splitsOneColumn(single) {
		return single, nil
	}
	if rival != nil {
		return best, refuse("its columns could be split at %q or at %q: choose with --delimiter", best.delimiter, rival.delimiter)
	}
	return best, nil
}

func (t *table) width() int { return len(t.header) + len(t.names) }

// compare ranks two readings of one input. Tabs are rarely part of a cell. More
// columns prove nothing: decimal commas give more than the semicolons do.
func (t *table) compare(u *table) int {
	rank := func(t *table) []int {
		r := []int{t.matches + t.extraLines, 0, 0, -len(t.titles)}
		if t.doubt == nil {
			r[1] = 1
		}
		if t.delimiter == '\t' {
			r[2] = 1
		}
		return r
	}
	return slices.Compare(rank(t), rank(u))
}

// cutSepLine takes off the line "sep=;" with which Excel is told the delimiter.
func cutSepLine(text []byte) (rest []byte, delimiter byte) {
	line, rest, _ := bytes.Cut(text, []byte{'\n'})
	line = bytes.Trim(line, "\"\r")
	if len(line) < 5 || !bytes.EqualFold(line[:4], []byte("sep=")) || !canDelimit(line[4]) ||
		len(bytes.Trim(line[5:], "\" "+string(line[4:5]))) > 0 {
		return text, 0
	}
	return rest, line[4]
}

// readRows cuts the first rows that are not blank, from the position at and from
// the line firstLine on.
func readRows(text []byte, at int, delimiter byte, firstLine int) []row {
	var rows []row
	splitter := rowSplitter{delimiter: delimiter, most: maxColumns + 1}
	line, gap := 1+bytes.Count(text[:at], []byte{'\n'}), false
	for at < len(text) && len(rows) < sampledRows {
		r := row{line: line, start: at, afterGap: gap}
		size, state := 0, rowStrayQuote
		if line >= firstLine {
			size, state = splitter.split(text[at:])
		}
		if state == rowDone || state == rowTooWide {
			for _, cell := range splitter.cells {
				r.cells = append(r.cells, bytes.Clone(cell))
			}
		}
		if state != rowDone {
			if size = bytes.IndexByte(text[at:], '\n') + 1; size == 0 {
				size = len(text) - at
			}
		}
		r.raw, r.end = text[at:at+size], at+size
		gap = state == rowDone && filled(r.cells) == 0
		if !gap && line >= firstLine {
			rows = append(rows, r)
		}
		at, line = r.end, line+bytes.Count(r.raw, []byte{'\n'})
	}
	return rows
}

// layOut finds the header among rows, unless headerLine settles it.
func layOut(rows []row, delimiter byte, headerLine int, whole bool) *table {
	t := &table{delimiter: delimiter}
	switch {
	case len(rows) == 0 || headerLine > 0 && (rows[0].line != headerLine || rows[0].cells == nil):
		t.doubt = refuse("no header is to be found there: %s", headerAdvice)
		return t
	case headerLine == noHeader:
		width := usualWidth(rows)
		at := max(0, slices.IndexFunc(rows, func(r row) bool { return !isComment(r, width) }))
		t.setTitles(rows[:at])
		t.data, t.start = rows[at:], rows[at].start
		t.names = make([]string, max(1, width))
		t.named = len(t.names)
	default:
		at := 0
		if headerLine == 0 {
			at, t.doubt = findHeader(rows)
		}
		t.setHeader(rows, at)
		if !whole && !bytes.HasSuffix(rows[at].raw, []byte{'\n'}) {
			t.doubt = refuse("its header is longer than the limit of %d KiB; if it is not CSV, name --input-format", HeadBytes>>10)
		}
	}
	if t.width() > maxColumns {
		t.doubt = refuse("it has more columns than the limit of %d; if it is not CSV, name --input-format", maxColumns)
	}
	for _, r := range t.data {
		if len(r.cells) >= t.named && filled(r.cells[min(t.width(), len(r.cells)):]) == 0 {
			t.matches++
			t.extraLines += bytes.Count(trimLine(r.raw), []byte{'\n'})
		}
	}
	return t
}

func (t *table) setTitles(rows []row) {
	for _, r := range rows {
		t.titles = append(t.titles, bytes.TrimRight(trimLine(r.raw), string(t.delimiter)))
	}
}

func (t *table) setHeader(rows []row, at int) {
	header := rows[at]
	t.header, t.headerLine, t.start = header.cells, header.line, header.end
	t.data, t.matches = rows[at+1:], 1
	t.setTitles(rows[:at])
	for t.named = len(t.header); t.named > 1 && blank(t.header[t.named-1]); t.named-- {
		if slices.ContainsFunc(t.data, func(r row) bool { return len(r.cells) >= t.named && !blank(r.cells[t.named-1]) }) {
			break
		}
	}
	t.padded = len(t.header) > 1 && !slices.ContainsFunc(rows[at:], func(r row) bool {
		// Below a padded header, a quoted cell needs no space before it.
		quoted := bytes.Contains(r.raw, []byte{t.delimiter, ' ', '"'}) || r.line > header.line && bytes.Contains(r.raw, []byte{t.delimiter, '"'})
		return len(r.cells) > 1 && !quoted &&
			slices.ContainsFunc(r.cells[1:], func(cell []byte) bool { return len(cell) > 0 && cell[0] != ' ' })
	})
}

// usualWidth is the most common number of cells; of several, the first. A lone
// cell, as in a title, counts only if no row has more.
func usualWidth(rows []row) int {
	counts, usual := map[int]int{}, 1
	for _, r := range rows {
		if len(r.cells) > 1 {
			counts[len(r.cells)]++
		}
	}
	for _, r := range rows {
		if counts[len(r.cells)] > counts[usual] {
			usual = len(r.cells)
		}
	}
	return usual
}
