// Package columnar lays rows out as a Parquet file.
//
// The encodings, the compression and the footer's types are parquet-go's. Its
// writer is not used, since it takes values one at a time, fixes each column's
// encoding before it has seen any, and copies a row group only if that matches.
//
// Invariants: the same calls give the same bytes; a Writer holds one row group,
// of about groupBytes; every page is a version 1 page that starts with a row.
package columnar

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	magic = "PAR1"
	// groupBytes is the size of a row group's values and levels before they are encoded.
	groupBytes = 16 << 20
	// The columns start new pages together, after so many rows or bytes.
	pageRows, pageBytes = 32 << 10, 4 << 20
)

// Options say how a file is encoded.
type Options struct {
	Codec compress.Codec
	// Delta allows DELTA_BINARY_PACKED for whole numbers and times.
	Delta bool
}

// Writer writes one file.
type Writer struct {
	*workspace
	opt    Options
	out    io.Writer
	offset int64
	err    error // the first failure, after which nothing is written

	footer  format.FileMetaData
	root    node
	columns []*column

	rows, size         int // of the open row group
	pagedRows, pagedAt int // the same, where the open pages start
}

// workspace is the memory that one Writer hands on to the next.
type workspace struct {
	spare        []*column
	dictionary   dictionary
	page, packed []byte
	encoded      []byte
	chunk        []byte
	int32s       []int32
	int64s       []int64
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// NewWriter starts a file with the given schema, in the order of a footer.
func NewWriter(out io.Writer, schema []format.SchemaElement, opt Options) *Writer {
	w := &Writer{workspace: workspaces.Get().(*workspace), opt: opt, out: out}
	w.footer = format.FileMetaData{Version: 1, Schema: schema, RowGroups: []format.RowGroup{}, CreatedBy: "millrace version 2.0.0 (build 1)"}
	w.root, _ = w.plant(schema, nil, levels{})
	w.write([]byte(magic))
	return w
}

func (w *Writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
		w.offset += int64(len(b))
	}
}

// check keeps the first error.
func (w *Writer) check(b []byte, err error) []byte {
	if w.err == nil {
		w.err = err
	}
	return b
}

// WriteRows adds whole rows, in the form that [AppendCell] describes.
func (w *Writer) WriteRows(rows []byte) error {
	for len(rows) > 0 && w.err == nil {
		before := len(rows)
		rows = w.shredRow(rows)
		w.endRow(before - len(rows))
	}
	return w.err
}

func (w *Writer) endRow(size int) {
	w.rows, w.size = w.rows+1, w.size+size+4*len(w.columns)
	if w.size >= groupBytes {
		w.flush()
	} else if w.rows-w.pagedRows >= pageRows || w.size-w.pagedAt >= pageBytes {
		w.endPages()
	}
}

func (w *Writer) endPages() {
	for _, c := range w.columns {
		c.pages = append(c.pages, mark{len(c.definitions), c.count, len(c.values)})
	}
	w.pagedRows, w.pagedAt = w.rows, w.size
}

// flush writes the open row group, if it has rows.
func (w *Writer) flush() {
	if w.rows == 0 {
		return
	}
	if w.rows > w.pagedRows {
		w.endPages()
	}
	group := format.RowGroup{NumRows: int64(w.rows), FileOffset: w.offset}
	for _, c := range w.columns {
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: w.writeChunk(c)})
		c.reset()
	}
	w.addGroup(group)
	w.rows, w.size, w.pagedRows, w.pagedAt = 0, 0, 0, 0
}

func (w *Writer) addGroup(group format.RowGroup) {
	if len(w.footer.RowGroups) == parquet.MaxRowGroups {
		w.check(nil, parquet.ErrTooManyRowGroups)
	}
	for _, c := range group.Columns {
		group.TotalByteSize += c.MetaData.TotalUncompressedSize
		group.TotalCompressedSize += c.MetaData.TotalCompressedSize
	}
	group.Ordinal = int16(len(w.footer.RowGroups))
	w.footer.RowGroups, w.footer.NumRows = append(w.footer.RowGroups, group), w.footer.NumRows+group.NumRows
}

// CopyGroup adds a row group of a file with the same schema, as it stands.
func (w *Writer) CopyGroup(file io.ReaderAt, from format.RowGroup) error {
	const readSize = 1 << 20
	w.flush()
	group := format.RowGroup{NumRows: from.NumRows, FileOffset: w.offset}
	w.chunk = slices.Grow(w.chunk[:0], readSize)
	for _, c := range from.Columns {
		m := c.MetaData
		start := m.DataPageOffset
		if m.DictionaryPageOffset != 0 {
			start, m.DictionaryPageOffset = m.DictionaryPageOffset, w.offset
		}
		m.DataPageOffset += w.offset - start
		pages := io.NewSectionReader(file, start, m.TotalCompressedSize)
		for left := m.TotalCompressedSize; left > 0 && w.err == nil; left -= readSize {
			piece := w.chunk[:min(left, readSize)]
			_, w.err = io.ReadFull(pages, piece)
			w.write(piece)
		}
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: m})
	}
	w.addGroup(group)
	return w.err
}

// MergeGroup adds the rows of a row group with the same schema to the open one.
func (w *Writer) MergeGroup(group parquet.RowGroup) error {
	rows := group.Rows()
	defer rows.Close()
	for batch := make([]parquet.Row, min(group.NumRows()+1, 64)); w.err == nil; {
		n, err := rows.ReadRows(batch)
		for _, row := range batch[:n] {
			size := 0
			for _, v := range row {
				c := w.columns[v.Column()]
				w.page = v.AppendBytes(w.page[:0])
				c.add(levels{byte(v.RepetitionLevel()), byte(v.DefinitionLevel())}, w.page)
				size += 1 + len(w.page)
			}
			w.endRow(size)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		w.check(nil, err)
	}
	return w.err
}

// Close writes the footer. The Writer is of no further use.
func (w *Writer) Close() error {
	w.flush()
	for range w.columns {
		w.footer.ColumnOrders = append(w.footer.ColumnOrders, format.ColumnOrder{Value: new(format.TypeDefinedOrder)})
	}
	footer := w.check(thrift.Marshal(new(thrift.CompactProtocol), &w.footer))
	w.write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...))
	// The next file's columns take the same buffers in the same order, which then fit.
	slices.Reverse(w.columns)
	w.spare = w.columns
	workspaces.Put(w.workspace)
	w.workspace = nil
	return w.err
}
