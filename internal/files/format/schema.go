package format

import (
	"slices"
	"strings"
)

// Schema is the columns of a pipeline's files, each with an ID that it keeps for
// life and that no other ever gets. It is stored as JSON.
type Schema struct {
	// Columns ends with ExtraColumn.
	Columns []Column `json:"columns"`
	// LastID is the greatest ID ever given.
	LastID int `json:"last_id"`
}

// NewSchema numbers columns, as ParseColumns gives them, in the order in which an
// Iceberg catalog does: the top level from 1, then what is below each in turn.
func NewSchema(columns []Column) Schema { return Schema{}.Revise(columns) }

// Revise returns the schema that has the given columns. A column or field keeps
// the ID of its namesake in s, and any other gets a new one.
func (s Schema) Revise(columns []Column) Schema {
	s.Columns = s.number(append(slices.Clip(columns), Column{Name: ExtraColumn, Type: JSON}), s.Columns)
	return s
}

func (s *Schema) number(columns, old []Column) []Column {
	was := make(map[string]Column, len(old))
	for _, c := range old {
		was[c.Name] = c
	}
	columns = slices.Clone(columns)
	for i := range columns {
		if columns[i].ID = was[columns[i].Name].ID; columns[i].ID == 0 {
			s.LastID++
			columns[i].ID = s.LastID
		}
	}
	for i, c := range columns {
		var below []Column
		if was[c.Name].Type == c.Type {
			below = was[c.Name].Fields
		}
		columns[i].Fields = s.number(c.Fields, below)
	}
	return columns
}

// Listed returns the columns that --columns would list: all but ExtraColumn.
func (s Schema) Listed() []Column { return slices.Clip(s.Columns[:max(len(s.Columns)-1, 0)]) }

// String spells the columns as ParseColumns reads them, without their IDs.
func (s Schema) String() string { return JoinColumns(s.Listed()) }

// JoinColumns spells columns as ParseColumns reads them, and never as the empty string.
func JoinColumns(columns []Column) string {
	if len(columns) == 0 {
		columns = []Column{{Name: ExtraColumn, Type: JSON}}
	}
	list := make([]string, len(columns))
	for i, c := range columns {
		list[i] = c.String()
	}
	return strings.Join(list, ",")
}

// NeedVersion2 reports whether files of version 1 cannot have these columns.
func NeedVersion2(columns []Column) bool {
	return slices.ContainsFunc(columns, func(c Column) bool { return c.Type == Date || c.Fields != nil || c.Field != "" })
}
