package columnar

import (
	"encoding/binary"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// The bytes that give a row its shape.
const (
	// Absent is a null, or the end of a repeated group.
	Absent = 0
	// Present comes before an optional group, and before each turn of a repeated one.
	Present = 1
)

// shortCell is the most bytes that shredRow copies itself.
const shortCell = 64

// AppendCell appends a value that is not null: its length plus 1 as a uvarint,
// then its plain encoding, which for a boolean is one byte. A row is the schema's
// fields in order, each a cell, or a group's fields between Present and Absent.
func AppendCell(dst, value []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))+1), value...)
}

// CutCell returns the first cell, which is nil for null, and what follows it.
func CutCell(row []byte) (value, rest []byte) {
	if end := int(row[0]); end == Absent {
		return nil, row[1:]
	} else if end < 0x80 {
		return row[1:end], row[end:]
	}
	length, n := binary.Uvarint(row)
	end := n + int(length) - 1
	return row[n:end], row[end:]
}

// levels are Parquet's: at which depth a value repeats, and down to which it is there.
type levels struct{ repetition, definition byte }

// node is a field of the schema.
type node struct {
	levels   // of its values
	repeated bool
	children []node
	columns  []*column // at or below it
	flat     *column   // its own, if it is optional and has nothing above or below it
}

// plant builds the tree of the field that starts schema, and returns what follows it.
func (w *Writer) plant(schema []format.SchemaElement, path []string, above levels) (node, []format.SchemaElement) {
	e, rest, n, first := schema[0], schema[1:], node{levels: above}, len(w.columns)
	if repetition, ok := e.RepetitionType.Get(); ok && repetition != format.Required {
		n.definition++
		if n.repeated = repetition == format.Repeated; n.repeated {
			n.repetition++
		}
	}
	if e.NumChildren.V == 0 {
		c := new(column)
		if last := len(w.spare) - 1; last >= 0 {
			c, w.spare = w.spare[last], w.spare[:last]
		}
		c.kind, c.path, c.most, c.width = e.Type.V, path, n.levels, widthOf(e)
		if w.columns = append(w.columns, c); n.levels == (levels{definition: 1}) {
			n.flat = c
		}
	}
	for range e.NumChildren.V {
		var child node
		child, rest = w.plant(rest, append(slices.Clip(path), rest[0].Name), n.levels)
		n.children = append(n.children, child)
	}
	n.columns = w.columns[first:]
	return n, rest
}

// shredRow moves the first of some rows into the columns. A short cell of a flat
// column, which is what most are, takes no call.
func (w *Writer) shredRow(rows []byte) []byte {
	for i := range w.root.children {
		n, end := &w.root.children[i], int(rows[0])
		c := n.flat
		if c == nil || end == Absent || end > 1+shortCell || len(rows) <= shortCell || cap(c.values)-len(c.values) < 4+shortCell {
			rows = w.shred(n, rows, 0)
			continue
		}
		at := len(c.values)
		if c.width == 0 {
			binary.LittleEndian.PutUint32(c.values[at:at+4], uint32(end-1))
			at += 4
		}
		// A fixed size is copied in a few instructions. The next cell overwrites what is too much.
		if to := c.values[at : at+shortCell]; end <= 1+16 {
			*(*[16]byte)(to) = [16]byte(rows[1:])
		} else {
			cell := [shortCell]byte(rows[1:])
			*(*[shortCell]byte)(to) = cell
		}
		c.values, c.count = c.values[:at+end-1], c.count+1
		c.definitions = append(c.definitions, 1)
		rows = rows[end:]
	}
	return rows
}

// shred moves one field from the start of row into its columns.
func (w *Writer) shred(n *node, row []byte, repetition byte) []byte {
	if row[0] == Absent {
		for _, c := range n.columns {
			c.add(levels{repetition, n.definition - 1}, nil)
		}
		w.size += 2 * (len(n.columns) - 1)
		return row[1:]
	}
	if n.children == nil {
		value, rest := CutCell(row)
		n.columns[0].add(levels{repetition, n.definition}, value)
		return rest
	}
	for ; ; repetition = n.repetition {
		row = row[1:]
		for i := range n.children {
			row = w.shred(&n.children[i], row, repetition)
		}
		if !n.repeated {
			return row
		} else if row[0] == Absent {
			return row[1:]
		}
	}
}

// column holds one leaf's part of the open row group.
type column struct {
	kind  format.Type
	path  []string
	most  levels
	width int // of a value; 0 if each has its length before it

	repetitions, definitions []byte
	values                   []byte // in plain encoding
	count                    int    // of values, which nulls are not
	pages                    []mark // where each ends
}

// mark is a place in a column.
type mark struct{ levels, count, bytes int }

func widthOf(e format.SchemaElement) int {
	switch e.Type.V {
	case format.Boolean:
		return 1
	case format.Int32:
		return 4
	case format.Int64, format.Double:
		return 8
	default:
		return int(e.TypeLength.V)
	}
}

func (c *column) add(at levels, value []byte) {
	c.definitions = append(c.definitions, at.definition)
	if c.most.repetition > 0 {
		c.repetitions = append(c.repetitions, at.repetition)
	}
	if at.definition < c.most.definition {
		return
	}
	if c.width == 0 {
		c.values = binary.LittleEndian.AppendUint32(c.values, uint32(len(value)))
	}
	c.values, c.count = append(c.values, value...), c.count+1
}

// size returns the length of the first of some plain values.
func (c *column) size(values []byte) int {
	if c.width == 0 {
		return 4 + int(binary.LittleEndian.Uint32(values))
	}
	return c.width
}

// reset keeps room only in proportion, or a large value that moves from column
// to column would leave each one large.
func (c *column) reset() {
	if cap(c.values) > max(8*len(c.values), 1<<20) {
		c.values = nil
	}
	c.repetitions, c.definitions, c.values, c.count, c.pages = c.repetitions[:0], c.definitions[:0], c.values[:0], 0, c.pages[:0]
}
