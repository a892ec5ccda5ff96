package ingest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// WriteText writes the preview for a person to read.
func (p *Preview) WriteText(w io.Writer) error {
	var out bytes.Buffer
	if len(p.Inputs) == 0 {
		out.WriteString("The inputs hold no records.\n")
	}
	for i, in := range p.Inputs {
		if i > 0 {
			out.WriteByte('\n')
		}
		fmt.Fprintf(&out, "%s: %s\n", record.Printable(in.Name), in.summary())
		if len(in.Columns) > 0 {
			fmt.Fprintf(&out, "  columns: %s\n", record.Printable(strings.Join(in.Columns, ", ")))
		}
		for _, name := range slices.Sorted(maps.Keys(in.Numbers)) {
			if style := in.Numbers[name]; style == "point" || style == "comma" {
				fmt.Fprintf(&out, "  %s: numbers with a decimal %s\n", record.Printable(name), style)
			}
		}
		writeTable(&out, in.Records)
		writeShaping(&out, in.Records)
	}
	_, err := w.Write(out.Bytes())
	return err
}

func (in InputPreview) summary() string {
	if in.Format == "" {
		return "nothing has come yet"
	}
	if in.Format == streamFormat {
		text := fmt.Sprint("a stream, read from sequence ", in.First)
		if in.Last != nil {
			text += fmt.Sprint(" to ", *in.Last)
		}
		if len(in.Records) == 0 {
			text += ", where it holds no record yet"
		}
		return text
	}
	parts := []string{in.Format, in.Encoding}
	if in.Compression != "" {
		parts = append(parts, in.Compression)
	}
	if in.Delimiter != "" {
		parts = append(parts, "delimiter "+strconv.Quote(in.Delimiter))
	}
	if in.HeaderLine > 0 {
		parts = append(parts, fmt.Sprint("header on line ", in.HeaderLine))
	}
	return strings.Join(parts, ", ")
}

// writeTable leaves out the columns that are empty in every row.
func writeTable(out *bytes.Buffer, records []RecordPreview) {
	if len(records) == 0 {
		return
	}
	rows := [][]string{{"LINE", "KEY", "GROUP", "TIME", "NUMBERS", "PATH", "RECORD"}}
	if records[0].Sequence > 0 {
		rows[0][0] = "SEQUENCE"
	}
	for _, r := range records {
		rows = append(rows, r.cells())
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if slices.ContainsFunc(rows[1:], func(row []string) bool { return row[i] != "" }) {
				fmt.Fprint(table, "\t", record.Printable(cmp.Or(cell, "-")))
			}
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A bytes.Buffer does not fail.
}

// writeShaping shows each record before and after, if shaping is at work.
func writeShaping(out *bytes.Buffer, records []RecordPreview) {
	if !slices.ContainsFunc(records, func(r RecordPreview) bool { return r.Filtered || r.Shaped != "" }) {
		return
	}
	for _, r := range records {
		if r.Element <= 1 {
			fmt.Fprintf(out, "\n  %-6d before  %s\n", cmp.Or(r.Sequence, uint64(r.Line)), record.Printable(r.Data))
		}
		after := cmp.Or(r.Shaped, "dead letter: "+r.DeadLetter)
		if r.Filtered {
			after = "filtered"
		} else if r.Duplicate {
			after = "duplicate"
		}
		fmt.Fprintf(out, "  %-6s after   %s\n", r.place(), record.Printable(after))
	}
}

// place is the line or the sequence and, of an array's records, which one it is.
func (r RecordPreview) place() string {
	place := strconv.FormatUint(cmp.Or(r.Sequence, uint64(r.Line)), 10)
	if r.Element > 0 {
		place += "." + strconv.Itoa(r.Element)
	}
	return place
}

func (r RecordPreview) cells() []string {
	var key, group, at string
	if r.Key != nil {
		key, group = cmp.Or(clip(*r.Key), `""`), strconv.Itoa(*r.Group)
	}
	if r.Time != nil {
		at = r.Time.Format(time.RFC3339Nano)
	}
	var numbers []string
	for _, name := range slices.Sorted(maps.Keys(r.Numbers)) {
		numbers = append(numbers, name+"="+r.Numbers[name])
	}
	last := clip(cmp.Or(r.Shaped, r.Data))
	if r.DeadLetter != "" {
		last = "dead letter: " + r.DeadLetter
	} else if r.Filtered {
		last = "filtered"
	} else if r.Duplicate {
		last = "duplicate: " + last
	}
	return []string{r.place(), key, group, at, strings.Join(numbers, " "), r.Path, last}
}

func clip(text string) string {
	if short := fmt.Sprintf("%.48s", text); short != text {
		return short + "..."
	}
	return text
}
