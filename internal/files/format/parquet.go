package format

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"reflect"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	footer "github.com/parquet-go/parquet-go/format"

	"github.com/millrace/millrace/internal/files/format/columnar"
)

const (
	// smallRowGroup is the size under which a join merges a row group with its
	// neighbours. A larger one is copied as it stands.
	smallRowGroup = 1 << 20
	// The precisions up to which a decimal is stored in 32 and in 64 bits.
	int32Digits, int64Digits = 9, 18
)

// parquetElements returns the schema as a footer has it.
func parquetElements(s Schema, table bool) []footer.SchemaElement {
	elements := []footer.SchemaElement{{Name: "record", NumChildren: thrift.New(int32(len(s.Columns)))}}
	var add func(c Column, repetition footer.FieldRepetitionType)
	add = func(c Column, repetition footer.FieldRepetitionType) {
		if table && c.Type == JSON {
			c.Type = String
		}
		e := footer.SchemaElement{Name: c.Name, FieldID: int32(c.ID), RepetitionType: thrift.New(repetition)}
		annotate(&e, c)
		elements = append(elements, e)
		if turn, ok := map[Type]string{List: "list", Map: "key_value"}[c.Type]; ok {
			elements[len(elements)-1].NumChildren.Set(1)
			elements = append(elements, footer.SchemaElement{Name: turn, RepetitionType: thrift.New(footer.Repeated), NumChildren: e.NumChildren})
		}
		for i, field := range c.Fields {
			if c.Type == Map && i == 0 {
				add(field, footer.Required)
			} else {
				add(field, footer.Optional)
			}
		}
	}
	for _, c := range s.Columns {
		add(c, footer.Optional)
	}
	return elements
}

// annotate gives an element the types of c's node.
func annotate(e *footer.SchemaElement, c Column) {
	t := parquetNode(c).Type()
	if physical := t.PhysicalType(); physical == nil {
		e.NumChildren.Set(int32(len(c.Fields)))
	} else if e.Type.Set(*physical); *physical == footer.FixedLenByteArray {
		e.TypeLength.Set(int32(t.Length()))
	}
	if logical := t.LogicalType(); logical != nil {
		e.LogicalType = *logical
	}
	if converted := t.ConvertedType(); converted != nil {
		e.ConvertedType.Set(*converted)
	}
	if c.Type == Decimal {
		e.Precision.Set(int32(c.Precision))
		e.Scale.Set(int32(c.Scale))
	}
}

// parquetNode returns a node that has c's type, whatever is below it.
func parquetNode(c Column) parquet.Node {
	switch c.Type {
	case Int:
		return parquet.Int(64)
	case Float:
		return parquet.Leaf(parquet.DoubleType)
	case Bool:
		return parquet.Leaf(parquet.BooleanType)
	case Timestamp:
		return parquet.Timestamp(parquet.Microsecond)
	case Date:
		return parquet.Date()
	case JSON:
		return parquet.JSON()
	case List:
		return parquet.List(nil)
	case Map:
		return parquet.Map(parquet.String(), nil)
	case Struct:
		return parquet.Group{}
	case Decimal:
		if c.Precision <= int32Digits {
			return parquet.Decimal(c.Scale, c.Precision, parquet.Int32Type)
		}
		if c.Precision <= int64Digits {
			return parquet.Decimal(c.Scale, c.Precision, parquet.Int64Type)
		}
		return parquet.Decimal(c.Scale, c.Precision, parquet.FixedLenByteArrayType(16))
	}
	return parquet.String()
}

// newColumnar leaves deltas out of a table's files, since Iceberg's reader for Spark long refused them.
func (f *Format) newColumnar(w io.Writer, schema []footer.SchemaElement) *columnar.Writer {
	return columnar.NewWriter(w, schema, columnar.Options{Codec: f.codec.pages, Delta: !f.table})
}

func (f *Format) writeParquet(w io.Writer, blocks [][]byte) error {
	if f.version < Version2 {
		return f.writeParquet1(w, blocks)
	}
	file := f.newColumnar(w, f.elements)
	for _, block := range blocks {
		if err := file.WriteRows(block); err != nil {
			return err
		}
	}
	return file.Close()
}

// joinParquet takes its schema from the first part.
func (f *Format) joinParquet(w io.Writer, parts iter.Seq2[Part, error]) error {
	if f.version < Version2 {
		return f.joinParquet1(w, parts)
	}
	var (
		joined *columnar.Writer
		schema []footer.SchemaElement
	)
	err := eachPart(parts, func(part Part) error {
		file, err := openParquet(&part)
		if err != nil {
			return err
		}
		if own := []footer.SchemaElement(file.Metadata().Schema); joined == nil {
			joined, schema = f.newColumnar(w, own), own
		} else if !reflect.DeepEqual(own, schema) {
			return fmt.Errorf("%w: its schema is not the first file's", ErrMismatch)
		}
		for i, group := range file.Metadata().RowGroups {
			if group.TotalByteSize >= smallRowGroup {
				err = joined.CopyGroup(part, group)
			} else {
				err = joined.MergeGroup(file.RowGroups()[i])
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
	if joined == nil {
		_, err = w.Write(f.empty)
		return err
	}
	return joined.Close()
}

// openParquet reads a small part in one request, not one for each column, and leaves it in memory.
func openParquet(part *Part) (*parquet.File, error) {
	if part.Size > 4*readSize {
		return parquet.OpenFile(*part, part.Size, parquet.SkipBloomFilters(true), parquet.ReadBufferSize(64<<10))
	}
	data := make([]byte, part.Size)
	if _, err := io.ReadFull(part.reader(), data); err != nil {
		return nil, err
	}
	part.ReaderAt = bytes.NewReader(data)
	return parquet.OpenFile(part.ReaderAt, part.Size, parquet.SkipBloomFilters(true))
}
