package control

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// TableProgress is a table as its finalizer last saw it.
type TableProgress struct {
	// Snapshot is a string in JSON, where many readers would round it.
	Snapshot int64     `json:"snapshot,string"`
	Time     time.Time `json:"time"`
	Files    int64     `json:"files"`
	Records  int64     `json:"records"`
}

// checkTable refuses a revision that a table cannot express.
func (s State) checkTable(next spec.Spec) error {
	if err := next.CheckTablePaths(); err != nil && s.Spec.CheckTablePaths() == nil {
		return err
	}
	if !next.HasTable() || s.Columns == "" {
		return nil
	}
	revised := s
	if err := revised.reviseColumns(next); err != nil {
		return err
	}
	if revised.Columns == "" {
		return spec.Errorf("a table's columns are not inferred a second time, which could change their types: give them, as in --columns %s", spec.Quote(s.Columns))
	}
	before, _ := format.ParseColumns(s.Columns) // both have been read before
	after, _ := format.ParseColumns(revised.Columns)
	if change := format.Retyped(before, after); change != "" {
		return spec.Errorf("a table cannot change the column %s: give the new type a column with another name, as in 'field:type as name'", change)
	}
	if err := next.CheckPartitionColumns(revised.Columns); err != nil {
		return spec.Errorf("%w, beside %s", err, spec.Quote(revised.Columns))
	}
	return nil
}

// forgetRetyped keeps a table's column ID from a second type. It matters only when
// --evolve has added a column between an update and its barrier.
func forgetRetyped(old format.Schema, next []format.Column) format.Schema {
	old.Columns = slices.DeleteFunc(slices.Clone(old.Columns), func(c format.Column) bool { return format.Retyped([]format.Column{c}, next) != "" })
	return old
}
