package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// TableOf returns where a pipeline's table is, and what it wants of it.
func TableOf(state control.State) (where table.Where, layout table.Layout, err error) {
	s := &state.Spec
	where, layout.Upkeep = whereOf(s), upkeepOf(s)
	if layout.Schema, _, err = state.Schema(); err == nil {
		layout.Transforms, err = s.Transforms()
	}
	return where, layout, err
}

func whereOf(s *spec.Spec) table.Where {
	return table.Where{Catalog: s.Catalog, Name: s.TableName, Warehouse: s.Warehouse}
}

func upkeepOf(s *spec.Spec) table.Upkeep {
	return table.Upkeep{FileSize: int64(s.FileSize), Compression: s.Compression, SnapshotRetention: s.SnapshotRetention, Retain: s.Retain}
}

func (t *term) openTable() (err error) {
	if t.table == nil && t.p.Spec.HasTable() {
		t.table, err = table.Open(t.store, t.p.Spec.To, whereOf(&t.p.Spec), t.Catalogs)
	}
	return err
}

// addToTable makes a round's commits one snapshot, if the target is a table.
func (t *term) addToTable(ctx context.Context, manifests []*commit.Manifest) error {
	if err := t.openTable(); err != nil || t.table == nil {
		return err
	}
	// From the leader, since a writer may have added a column only just now.
	state, err := t.p.Refresh(ctx)
	if err = cmp.Or(err, t.p.Check(state)); err != nil {
		return fmt.Errorf("reading the columns: %w", err)
	}
	if state.Columns == "" && !manifests[len(manifests)-1].Last {
		return nil // no record has been readable yet, so there is nothing to make a table of
	}
	_, layout, err := TableOf(state)
	if err == nil {
		err = t.table.Append(ctx, manifests, layout)
	}
	return t.haltIfBroken(err)
}

func (t *term) haltIfBroken(err error) error {
	if broken, ok := errors.AsType[*table.Error](err); ok {
		name := t.p.Spec.Name
		next := "run `millrace update " + name + "`"
		if t.silent { // a takeover's pipeline may not exist yet
			name, next = spec.Quote(t.p.Spec.To), "give this command again"
		}
		named := strings.NewReplacer("run millrace update", next, "run millrace rebuild", "run `millrace rebuild "+name+"`")
		return control.Haltf(control.TableBroken, "%s", named.Replace(broken.Error()))
	}
	return err
}

// tableProgress falls back on the last report until this term has seen the table.
func (t *term) tableProgress() *control.TableProgress {
	if t.table != nil {
		if s := t.table.Status(); s.Snapshot != 0 {
			return (*control.TableProgress)(&s)
		}
	}
	return t.reported.Table
}
