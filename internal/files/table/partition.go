package table

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
)

// notInAvroName matches what the name of a manifest's field cannot hold.
var notInAvroName = regexp.MustCompile(`^[^A-Za-z_]|[^A-Za-z0-9_]`)

// partitionFields resolves a destination's partitions. They have no IDs yet.
func partitionFields(schema format.Schema, transforms []naming.Transform) []partitionField {
	fields := []partitionField{}
	for _, p := range transforms {
		i := slices.IndexFunc(schema.Columns, func(c format.Column) bool { return c.Partitions(p.Path, p.Name != naming.Identity) })
		if i < 0 {
			continue // a pipeline that ended with no record has no columns
		}
		source := schema.Columns[i]
		f := partitionField{Source: source.ID, Name: notInAvroName.ReplaceAllString(source.Name, "_"), Transform: p.Name}
		if p.Name != naming.Identity {
			f.Name += "_" + p.Name
		}
		for slices.ContainsFunc(schema.Columns, func(c format.Column) bool { return c.Name == f.Name && c.ID != source.ID }) ||
			slices.ContainsFunc(fields, func(other partitionField) bool { return other.Name == f.Name }) {
			f.Name += "_"
		}
		fields = append(fields, f)
	}
	return fields
}

func (f partitionField) String() string { return fmt.Sprintf("%s(%d)", f.Transform, f.Source) }

func sameField(a, b partitionField) bool { return a.Source == b.Source && a.Transform == b.Transform }

// specFor returns the table's spec that has these fields, or the one to add. A
// field that the table has had keeps its ID.
func (m *metadata) specFor(fields []partitionField) (spec partitionSpec, has bool) {
	spec.Fields = slices.Clone(orEmpty(fields))
	var known []partitionField
	for _, s := range m.Specs {
		if slices.EqualFunc(s.known.Fields, fields, sameField) {
			return s.known, true
		}
		spec.ID, known = max(spec.ID, s.known.ID+1), append(known, s.known.Fields...)
	}
	lastID := max(m.LastPartitionID, lastReservedPartitionID)
	for i, f := range spec.Fields {
		if at := slices.IndexFunc(known, func(k partitionField) bool { return sameField(k, f) }); at >= 0 {
			spec.Fields[i] = known[at]
		} else {
			lastID++
			spec.Fields[i].ID = lastID
		}
	}
	return spec, false
}

// partitionOf returns a file's value of each field, if its statistics prove that all
// its records share them. So a partition never rests on what a folder's name spells.
func partitionOf(fields []partitionField, schema *iceberg.Schema, stats format.Stats) (values []iceberg.Literal, proven bool) {
	for _, f := range fields {
		i := slices.IndexFunc(stats.Columns, func(c format.ColumnStats) bool { return c.ID == f.Source })
		if i < 0 || stats.Columns[i].Nulls == stats.Columns[i].Values {
			values = append(values, nil)
			continue
		}
		c := stats.Columns[i]
		kind, _ := schema.FindTypeByID(f.Source)
		transform, err := iceberg.ParseTransform(f.Transform)
		if err != nil || c.Nulls > 0 || c.Lower == nil {
			return nil, false
		}
		var ends [2]iceberg.Optional[iceberg.Literal]
		for end, bound := range [][]byte{c.Lower, c.Upper} {
			literal, err := iceberg.LiteralFromBytes(kind, bound)
			if err != nil {
				return nil, false
			}
			ends[end] = transform.Apply(iceberg.Optional[iceberg.Literal]{Val: literal, Valid: true})
		}
		if !ends[0].Valid || !ends[1].Valid || !ends[0].Val.Equals(ends[1].Val) {
			return nil, false
		}
		values = append(values, ends[0].Val)
	}
	return values, true
}
