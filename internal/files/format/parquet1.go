package format

import (
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/files/format/columnar"
)

// rowGroupBytes is the size at which a joined Parquet file starts a new row group.
const rowGroupBytes = 8 << 20

// This file writes and joins the Parquet of version 1, whose bytes are fixed.

const (
	// batchRows is how many rows are turned into columns at a time.
	batchRows = 256
	// pageBudget is shared by the columns' open pages, within minPage and maxPage.
	pageBudget       = 4 << 20
	minPage, maxPage = 1 << 10, 256 << 10
)

// orderedGroup keeps the user's order of columns, which parquet.Group would sort.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

func parquetSchema(columns []Column) *parquet.Schema {
	g := orderedGroup{Group: parquet.Group{}}
	for _, c := range append(slices.Clip(columns), Column{Name: ExtraColumn, Type: JSON}) {
		node := parquet.Optional(parquetNode(c))
		g.Group[c.Name] = node
		g.fields = append(g.fields, parquet.Group{c.Name: node}.Fields()...)
	}
	return parquet.NewSchema("record", g)
}

// parquetWriter takes columns and row groups, never Go values, so its row type is of no account.
type parquetWriter = parquet.GenericWriter[any]

// newParquetWriter keeps to plain encoding and version 1 pages, which every
// reader knows. Long values make long bounds, but parquet.SkipPageBounds is no
// cure: it writes empty bounds to the page index, and readers skip pages by those.
func (f *Format) newParquetWriter(w io.Writer, schema *parquet.Schema) *parquetWriter {
	page := pageBudget / max(len(schema.Columns()), 1)
	return parquet.NewGenericWriter[any](w, schema,
		parquet.Compression(f.codec.pages),
		parquet.DefaultEncoding(&parquet.Plain),
		parquet.DataPageVersion(1),
		parquet.DataPageStatistics(false),
		parquet.PageBufferSize(min(max(page, minPage), maxPage)),
		parquet.WriteBufferSize(0),
		parquet.CreatedBy("millrace", "1.0.0", "1"),
	)
}

func (f *Format) writeParquet1(w io.Writer, blocks [][]byte) error {
	fields := f.schema.Fields()
	pw := f.newParquetWriter(w, f.schema)
	kinds := make([]parquet.Kind, len(fields))
	batch := make([][]parquet.Value, len(fields))
	for i, field := range fields {
		kinds[i] = field.Type().Kind()
	}
	for _, block := range blocks {
		for len(block) > 0 {
			for rows := 0; rows < batchRows && len(block) > 0; rows++ {
				for i, kind := range kinds {
					var cell []byte
					cell, block = columnar.CutCell(block)
					batch[i] = append(batch[i], cellValue(kind, cell))
				}
			}
			for i, column := range pw.ColumnWriters() {
				if _, err := column.WriteRowValues(batch[i]); err != nil {
					return fmt.Errorf("write column %q: %w", fields[i].Name(), err)
				}
				batch[i] = batch[i][:0]
			}
		}
	}
	return pw.Close()
}

// cellValue is parquet.Kind.Value for an optional column, without its checks and copies.
func cellValue(kind parquet.Kind, cell []byte) parquet.Value {
	if cell == nil {
		return parquet.NullValue()
	}
	switch kind {
	case parquet.Int32:
		return parquet.Int32Value(int32(binary.LittleEndian.Uint32(cell))).Level(0, 1, 0)
	case parquet.Int64:
		return parquet.Int64Value(int64(binary.LittleEndian.Uint64(cell))).Level(0, 1, 0)
	case parquet.Double:
		return parquet.DoubleValue(math.Float64frombits(binary.LittleEndian.Uint64(cell))).Level(0, 1, 0)
	case parquet.Boolean:
		return parquet.BooleanValue(cell[0] != 0).Level(0, 1, 0)
	case parquet.FixedLenByteArray:
		return parquet.FixedLenByteArrayValue(cell).Level(0, 1, 0)
	default:
		return parquet.ByteArrayValue(cell).Level(0, 1, 0)
	}
}

// joinParquet1 takes its schema from the first part, which another program may have written.
func (f *Format) joinParquet1(w io.Writer, parts iter.Seq2[Part, error]) error {
	var (
		pw     *parquetWriter
		merged int64 // uncompressed bytes in the open row group
	)
	err := eachPart(parts, func(part Part) error {
		file, err := openParquet(&part)
		if err != nil {
			return err
		}
		if pw == nil {
			pw = f.newParquetWriter(w, file.Schema())
		} else if !parquet.EqualNodes(pw.Schema(), file.Schema()) {
			return fmt.Errorf("%w: its schema is not the first file's", ErrMismatch)
		}
		for i, group := range file.RowGroups() {
			size := file.Metadata().RowGroups[i].TotalByteSize
			if size >= smallRowGroup {
				merged = 0
				_, err = pw.WriteRowGroup(group)
			} else if merged, err = merged+size, mergeRows(pw, group); err == nil && merged >= rowGroupBytes {
				merged, err = 0, pw.Flush()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if pw == nil {
		_, err = w.Write(f.empty)
		return err
	}
	return pw.Close()
}

func mergeRows(pw *parquetWriter, group parquet.RowGroup) error {
	rows := group.Rows()
	defer rows.Close()
	_, err := parquet.CopyRows(pw, rows)
	return err
}
