package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
)

func fieldsOf(columns []format.Column) []iceberg.NestedField {
	fields := make([]iceberg.NestedField, len(columns))
	for i, c := range columns {
		fields[i] = iceberg.NestedField{ID: c.ID, Name: c.Name, Type: typeOf(c)}
	}
	return fields
}

func typeOf(c format.Column) iceberg.Type {
	switch c.Type {
	case format.Int:
		return iceberg.PrimitiveTypes.Int64
	case format.Float:
		return iceberg.PrimitiveTypes.Float64
	case format.Bool:
		return iceberg.PrimitiveTypes.Bool
	case format.Timestamp:
		return iceberg.PrimitiveTypes.TimestampTz
	case format.Date:
		return iceberg.PrimitiveTypes.Date
	case format.Decimal:
		return iceberg.DecimalTypeOf(c.Precision, c.Scale)
	case format.List:
		return &iceberg.ListType{ElementID: c.Fields[0].ID, Element: typeOf(c.Fields[0])}
	case format.Map:
		return &iceberg.MapType{KeyID: c.Fields[0].ID, KeyType: typeOf(c.Fields[0]), ValueID: c.Fields[1].ID, ValueType: typeOf(c.Fields[1])}
	case format.Struct:
		return &iceberg.StructType{FieldList: fieldsOf(c.Fields)}
	}
	return iceberg.PrimitiveTypes.String
}

// describe spells each field, at any depth, with all by which a reader finds it in a file.
func describe(prefix string, fields []iceberg.NestedField) (lines []string) {
	for _, f := range fields {
		kind, below := f.Type.String(), []iceberg.NestedField(nil)
		if nested, ok := f.Type.(iceberg.NestedType); ok {
			kind, below = f.Type.Type(), nested.Fields()
		}
		if f.Required && f.Name != "key" || f.Required && prefix == "" {
			kind = "required " + kind
		}
		lines = append(append(lines, fmt.Sprintf("%s%s (%s, ID %d)", prefix, f.Name, kind, f.ID)), describe(prefix+f.Name+".", below)...)
	}
	return lines
}

func checksum(fields []iceberg.NestedField) string {
	return commit.Checksum([]byte(strings.Join(describe("", fields), "\n")))[:16]
}

// difference says what each of two schemas has and the other lacks, if anything.
func difference(table, pipeline []iceberg.NestedField) string {
	const shown = 10
	var parts []string
	sides := [][]string{describe("", table), describe("", pipeline)}
	for i, who := range []string{"table", "pipeline"} {
		only := slices.DeleteFunc(slices.Clone(sides[i]), func(line string) bool { return slices.Contains(sides[1-i], line) })
		if len(only) > shown {
			only = append(only[:shown], fmt.Sprintf("%d more", len(only)-shown))
		}
		if len(only) > 0 {
			parts = append(parts, "only the "+who+" has "+strings.Join(only, ", "))
		}
	}
	return strings.Join(parts, ", and ")
}

// withSources returns the pipeline's columns, and those that it has dropped but an earlier
// partition spec uses: readers cannot read that spec's manifests without them.
func (m *metadata) withSources(s format.Schema) ([]iceberg.NestedField, error) {
	fields := fieldsOf(s.Columns)
	has, err := m.schema()
	if err != nil {
		return nil, err
	}
	for _, f := range has.Fields() {
		used := slices.ContainsFunc(m.Specs, func(spec whole[partitionSpec]) bool {
			return slices.ContainsFunc(spec.known.Fields, func(p partitionField) bool { return p.Source == f.ID })
		})
		if !used || f.ID > s.LastID || slices.ContainsFunc(fields, func(kept iceberg.NestedField) bool { return kept.ID == f.ID }) {
			continue
		}
		if slices.ContainsFunc(fields, func(other iceberg.NestedField) bool { return strings.EqualFold(other.Name, f.Name) }) {
			f.Name = fmt.Sprint(f.Name, "_", f.ID)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

// schemaChange returns the schema that the table must be given, if any. What another
// engine has changed is left alone, until the pipeline's own columns change.
func (t *Table) schemaChange(m *metadata, want []iceberg.NestedField) (*iceberg.Schema, error) {
	set := m.Properties[schemaProperty]
	if set == checksum(want) {
		return nil, nil
	}
	schema, err := m.schema()
	if err != nil {
		return nil, err
	}
	has := schema.Fields()
	// A table that somebody made for the pipeline need not have the columns that Millrace adds.
	expected := slices.DeleteFunc(slices.Clone(want), func(f iceberg.NestedField) bool {
		return f.ID > m.LastColumnID && (f.Name == format.ExtraColumn || m.number(commitsProperty) == 0 && f.ID > want[len(want)-1].ID)
	})
	switch {
	case checksum(has) == checksum(want):
		return nil, nil
	case set == "" && difference(has, expected) != "":
		return nil, &Error{fmt.Sprintf("%s exists with another schema: %s", t.name, difference(has, expected)),
			"give --columns as the table has them and in its order, or choose another table"}
	case set != "" && set != checksum(has):
		return nil, &Error{fmt.Sprintf("another engine has changed the schema of %s, and now the pipeline's columns change too: %s", t.name, difference(has, want)),
			"undo that engine's change" + update}
	}
	id := 0
	for _, s := range m.Schemas {
		id = max(id, s.known.ID+1)
	}
	return iceberg.NewSchema(id, want...), nil
}
