package input

import (
	"bytes"
	"slices"
	"strconv"
)

// maxTitleRows is how many rows may stand above a CSV header.
const maxTitleRows = 30

// findHeader returns which of the rows is the header; with an error, which is
// the likeliest.
func findHeader(rows []row) (int, error) {
	width := tableWidth(rows)
	top := rows[:min(len(rows), maxTitleRows+1)]
	at := slices.IndexFunc(top, func(r row) bool { return !isTitle(r, width) })
	if at < 0 {
		at = 0
	}
	first := rows[at]
	if first.cells == nil {
		return at, refuse("line %d has a stray quote: %s", first.line, headerAdvice)
	}
	// The row may yet be a title of several cells, if a better header follows.
	for i := at + 1; i < len(top) && i+1 < len(rows); i++ {
		r := rows[i]
		if len(r.cells) < width || isTitle(r, width) {
			continue
		}
		if !allNames(r.cells) || filled(r.cells) < usualFill(rows[i:]) {
			break
		}
		narrower := len(first.cells) < filled(r.cells)
		sparse := 2*filled(first.cells) <= filled(r.cells)
		typed := hasValueColumn(rows[i+1:]) && !slices.ContainsFunc(rows[i+1:], func(r row) bool { return filled(r.cells) >= width && allNames(r.cells) })
		sentence := !mostlyNames(first.cells) && mostlyNames(r.cells) || bytes.Contains(first.raw, []byte(", ")) && !bytes.Contains(r.raw, []byte(", "))
		switch {
		case (narrower || sparse) && (typed || r.afterGap), typed && r.afterGap, sentence && (narrower || bytes.HasPrefix(first.raw, []byte("# "))):
			return i, nil
		case narrower, sentence && typed:
			return i, refuse("the header could be line %d or line %d: %s", first.line, r.line, headerAdvice)
		}
		break
	}
	if isData(first.cells, rows[at+1:]) {
		// A header with but one name, such as "id,,", passes for a title.
		if at > 0 && len(rows[at-1].cells) >= width && !first.afterGap && allNames(rows[at-1].cells) && width == 2 {
			return at - 1, nil
		}
		return at, refuse("line %d looks like data, not like a header: %s", first.line, headerAdvice)
	}
	return at, nil
}

// tableWidth is the usual width of the rows or, where a block of narrower ones
// such as "Account;12" stands above a gap, of the rows below that.
func tableWidth(rows []row) int {
	width := usualWidth(rows)
	for i, r := range rows[:min(len(rows)-1, maxTitleRows+1)] {
		if r.afterGap && len(r.cells) > width && allNames(r.cells) && usualWidth(rows[i+1:]) == len(r.cells) {
			return len(r.cells)
		}
	}
	return width
}

// isTitle reports whether a row above a table of the given width is a heading
// or a comment. Spreadsheets pad a heading with empty cells.
func isTitle(r row, width int) bool {
	if width == 1 {
		return false
	}
	return r.cells == nil || isComment(r, width) || filled(r.cells) == 1 && (width > 2 || !blank(r.cells[0]))
}

// isComment tells a comment from a row whose first cell is such as "#ff0000".
func isComment(r row, width int) bool {
	return bytes.HasPrefix(r.raw, []byte("#")) && len(r.cells) != width
}

// isTotal knows the label of a row that adds the others up.
func isTotal(cell []byte) bool {
	cell = bytes.TrimSuffix(cell, []byte(":"))
	return slices.ContainsFunc([]string{"total", "totals", "grand total", "sum"}, func(label string) bool {
		return len(cell) == len(label) && bytes.EqualFold(cell, []byte(label))
	})
}

// unitsLine returns the line of a first row that, unlike all below it, has no value
// in it, and that has words only above values. It is 0 if there is none.
func (t *table) unitsLine() int {
	if len(t.data) < 3 || t.data[0].cells == nil || slices.ContainsFunc(t.data[1:], func(r row) bool { return allNames(r.cells) }) {
		return 0
	}
	for i, cell := range t.data[0].cells {
		if isValue(cell) || !blank(cell) && !holdsValues(t.data[1:], i) {
			return 0
		}
	}
	return t.data[0].line
}

// usualFill is the median number of cells that are not blank.
func usualFill(rows []row) int {
	fills := make([]int, len(rows))
	for i, r := range rows {
		fills[i] = filled(r.cells)
	}
	slices.Sort(fills)
	return fills[len(fills)/2]
}

// isValue reports whether a cell is a number, a date or the like.
func isValue(cell []byte) bool {
	cell = bytes.TrimLeft(bytes.TrimSpace(cell), "+-.$€£(")
	return len(cell) > 0 && cell[0] >= '0' && cell[0] <= '9' && len(bytes.Trim(cell, "0123456789 +-.,:/'%)TZ$€£")) == 0
}

func allNames(cells [][]byte) bool { return !slices.ContainsFunc(cells, isValue) }

// holdsValues reports whether most of a column is numbers, dates or the like.
func holdsValues(rows []row, column int) bool {
	balance := 0
	for _, r := range rows {
		switch {
		case column >= len(r.cells) || blank(r.cells[column]):
		case isValue(r.cells[column]):
			balance++
		default:
			balance--
		}
	}
	return balance > 0
}

func hasValueColumn(rows []row) bool {
	for column := range usualWidth(rows) {
		if holdsValues(rows, column) {
			return true
		}
	}
	return false
}

// isData reports whether a would-be header is of a kind with the rows below it:
// it has more values than it has names above columns of values.
func isData(header [][]byte, below []row) bool {
	if allNames(header) || countsUp(header) {
		return false
	}
	balance := 0
	for i, cell := range header {
		if isValue(cell) {
			balance++
		} else if !blank(cell) && holdsValues(below, i) {
			balance--
		}
	}
	return balance > 0
}

// countsUp reports whether the values of a header are years in a row.
func countsUp(header [][]byte) bool {
	var years []int
	for _, cell := range header {
		if isValue(cell) {
			year, err := strconv.Atoi(string(bytes.TrimSpace(cell)))
			if err != nil || year < 1800 || year > 2200 || len(years) > 0 && year != years[len(years)-1]+1 {
				return false
			}
			years = append(years, year)
		}
	}
	return len(years) > 1
}

// splitsOneColumn reports whether t is a single column whose cells hold the
// delimiter, which looks like a title above several: amounts with decimal commas,
// or words of which as many rows have no delimiter as have one.
func (t *table) splitsOneColumn(single *table) bool {
	if single.headerLine >= t.headerLine || len(single.data) == 0 {
		return false
	}
	if t.delimiter == ',' && !slices.ContainsFunc(single.data, func(r row) bool { return len(r.cells) != 1 || !isValue(r.cells[0]) }) {
		return true
	}
	lone := 0
	for _, r := range t.data {
		if len(r.cells) == 1 {
			lone++
		}
	}
	return lone > 0 && lone >= t.matches-1 && !hasValueColumn(t.data)
}

// isName reports whether a cell could name a column, as a piece of a log line or
// of a sentence could not.
func isName(cell []byte) bool {
	cell = bytes.TrimSpace(cell)
	digits := 0
	for _, c := range cell {
		if c >= '0' && c <= '9' {
			digits++
		}
	}
	return len(cell) <= 64 && digits <= 4 && bytes.Count(cell, []byte{' '}) < 5 && !bytes.ContainsAny(cell, "{}=\"!")
}

// couldBeHeader reports whether a line is names with a delimiter between them.
func couldBeHeader(line []byte) bool {
	return slices.ContainsFunc([]byte(delimiters), func(d byte) bool {
		rows := readRows(line, 0, d, 0)
		return len(rows) > 0 && len(rows[0].cells) > 1 && allNames(rows[0].cells) && mostlyNames(rows[0].cells)
	})
}

func mostlyNames(cells [][]byte) bool {
	names := 0
	for _, cell := range cells {
		if isName(cell) {
			names++
		}
	}
	return 5*names >= 4*len(cells)
}

// convincing reports whether a reading as a table is to be believed of an input
// that nothing else marks as CSV.
func (t *table) convincing() bool {
	if len(t.data) == 0 || len(t.header) < 2 || !mostlyNames(t.header) || isData(t.header, t.data) || len(t.titles) > t.matches {
		return false
	}
	if t.matches > 1 && hasValueColumn(t.data) {
		return 2*t.matches >= len(t.data)+1
	}
	// With nothing but words, it could be prose, or a log with a level in front.
	prose := t.padded && t.delimiter != '\t'
	repeated := slices.ContainsFunc(t.data, func(r row) bool {
		return len(r.cells) > 0 && !blank(r.cells[0]) && bytes.Equal(r.cells[0], t.header[0])
	})
	return !prose && !repeated && 5*t.matches >= 4*(len(t.data)+1)
}
