package format

import (
	"slices"

	"github.com/parquet-go/parquet-go"
	footer "github.com/parquet-go/parquet-go/format"

	"github.com/millrace/millrace/internal/files/format/columnar"
)

// Stats is what the footer of a Parquet file of [Version2] says of its content.
type Stats struct {
	Records int64
	Offsets []int64 // of the row groups
	Columns []ColumnStats
}

// ColumnStats describes one column, or one field that has none below it.
type ColumnStats struct {
	ID int
	// Values counts the nulls too. Size is in bytes, as stored.
	Values, Nulls, Size int64
	// Lower and Upper are in Iceberg's binary form of a single value. They are nil
	// where there is no bound, and for what is inside a list or a map.
	Lower, Upper []byte
}

// ReadStats reads a Parquet file's footer, and no more of it.
func ReadStats(part Part) (Stats, error) {
	file, err := parquet.OpenFile(part, part.Size, parquet.SkipBloomFilters(true), parquet.SkipPageIndex(true), parquet.OptimisticRead(true))
	if err != nil {
		return Stats{}, err
	}
	groups := file.Metadata().RowGroups
	stats := Stats{Records: file.NumRows()}
	for _, group := range groups {
		stats.Offsets = append(stats.Offsets, group.FileOffset)
	}
	for _, e := range file.Metadata().Schema {
		if e.NumChildren.V > 0 {
			continue
		}
		c, compare, bounded := ColumnStats{ID: int(e.FieldID)}, columnar.Order(e.Type.V), true
		for _, group := range groups {
			m := &group.Columns[len(stats.Columns)].MetaData
			s := m.Statistics
			c.Values, c.Nulls, c.Size = c.Values+m.NumValues, c.Nulls+s.NullCount, c.Size+m.TotalCompressedSize
			if s.NullCount == m.NumValues {
				continue
			}
			leaf, _ := file.Schema().Lookup(m.PathInSchema...)
			if bounded = bounded && s.MinValue != nil && s.MaxValue != nil && leaf.MaxRepetitionLevel == 0; !bounded {
				c.Lower, c.Upper = nil, nil
				continue
			}
			if c.Lower == nil || compare(s.MinValue, c.Lower) < 0 {
				c.Lower = s.MinValue
			}
			if c.Upper == nil || compare(s.MaxValue, c.Upper) > 0 {
				c.Upper = s.MaxValue
			}
		}
		if e.Precision.Valid && c.Lower != nil {
			c.Lower, c.Upper = decimalBound(e.Type.V, c.Lower), decimalBound(e.Type.V, c.Upper)
		}
		stats.Columns = append(stats.Columns, c)
	}
	return stats, nil
}

// decimalBound returns a decimal in big-endian two's complement, in the fewest bytes.
func decimalBound(kind footer.Type, plain []byte) []byte {
	b := slices.Clone(plain)
	if kind != footer.FixedLenByteArray {
		slices.Reverse(b)
	}
	for len(b) > 1 && int8(b[0]) == int8(b[1])>>7 {
		b = b[1:]
	}
	return b
}
