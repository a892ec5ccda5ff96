package input

import "bytes"

type rowState int

const (
	rowDone rowState = iota
	rowOpen          // the text ends inside a quoted cell
	rowStrayQuote
	rowTooWide
)

// rowSplitter cuts rows of CSV into cells. It stands in for encoding/csv, which
// allocates for each row, has no bound on one, and cannot go back to the line
// after a quote that was never closed.
type rowSplitter struct {
	delimiter byte // '\n' for a single column
	most      int  // cells; further ones must be empty
	cells     [][]byte
	unquoted  []byte
}

// split cuts the row at the start of b, which holds whole lines, and returns its
// length with its line end. The cells are valid until the next call.
func (s *rowSplitter) split(b []byte) (int, rowState) {
	size, state := s.cut(b, true)
	if state == rowStrayQuote && s.delimiter == '\t' {
		return s.cut(b, false) // Most TSV is written with no quoting at all.
	}
	return size, state
}

func (s *rowSplitter) cut(b []byte, quotes bool) (int, rowState) {
	s.cells, s.unquoted = s.cells[:0], s.unquoted[:0]
	end := lineEnd(b, 0)
	at := leadingZeros(b[:end])
	if bytes.HasPrefix(b, []byte(utf8BOM)) {
		at = len(utf8BOM)
	}
	for {
		var cell []byte
		if open := s.skipPadding(b, at, end); quotes && open < end && b[open] == '"' {
			if cell, at = s.quoted(b, open+1); at < 0 {
				return len(b), rowOpen
			}
			if at > end {
				end = lineEnd(b, at)
			}
			if at = s.skipPadding(b, at, end); at < end && b[at] != s.delimiter {
				return 0, rowStrayQuote
			}
		} else if i := bytes.IndexByte(b[at:end], s.delimiter); i >= 0 {
			cell, at = b[at:at+i], at+i
		} else {
			cell, at = b[at:end], end
		}
		if len(s.cells) < s.most {
			s.cells = append(s.cells, cell)
		} else if !blank(cell) {
			return 0, rowTooWide
		}
		if at == end {
			for end < len(b) && b[end] != '\n' {
				end++
			}
			return min(end+1, len(b)), rowDone
		}
		at++
	}
}

// lineEnd returns where the line that holds b[from] ends, before its CR or LF.
func lineEnd(b []byte, from int) int {
	end := from + bytes.IndexByte(b[from:], '\n')
	if end < from {
		end = from + len(bytes.TrimRight(b[from:], filler))
	}
	for end > from && b[end-1] == '\r' {
		end--
	}
	return end
}

func (s *rowSplitter) skipPadding(b []byte, at, end int) int {
	for at < end && b[at] == ' ' && s.delimiter != ' ' {
		at++
	}
	return at
}

// quoted reads the cell that starts at b[start], after its opening quote. It
// returns the position after the closing quote, or -1.
func (s *rowSplitter) quoted(b []byte, start int) (cell []byte, next int) {
	doubled := false
	for next = start; ; next++ {
		i := bytes.IndexByte(b[next:], '"')
		if i < 0 {
			return nil, -1
		}
		if next += i + 1; next == len(b) || b[next] != '"' {
			break
		}
		doubled = true
	}
	cell = b[start : next-1]
	if !doubled && bytes.IndexByte(cell, '\r') < 0 {
		return cell, next
	}
	from := len(s.unquoted)
	for i := 0; i < len(cell); i++ {
		if cell[i] == '"' || cell[i] == '\r' && i+1 < len(cell) && cell[i+1] == '\n' {
			i++
		}
		s.unquoted = append(s.unquoted, cell[i])
	}
	return s.unquoted[from:], next
}

// filled counts the cells that are not blank.
func filled(cells [][]byte) (n int) {
	for _, cell := range cells {
		if !blank(cell) {
			n++
		}
	}
	return n
}
