package crashtest

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/objstore/dir"
)

// iceberg is the windowed shape, with its late panes, as a table.
func iceberg() shape {
	s := windowed()
	s.name, s.check = "table", (*world).checkTable
	s.specs[0].Table, s.specs[0].Columns = "iceberg", "id:int,time:timestamp"
	return s
}

// checkTable wants each good event once in the current snapshot, and the table to agree with the manifests.
func (w *world) checkTable(p *control.Pipeline) error {
	ctx := w.t.Context()
	store, err := dir.Open(w.to, dir.Options{})
	w.must(err)
	report, err := target.Verify(ctx, store)
	w.must(err)
	if !report.OK() || report.Table == nil {
		return fmt.Errorf("verify finds %v, and the table %+v", report.Problems, report.Table)
	}
	table, err := target.FindTable(ctx, store)
	w.must(err)
	contents, err := table.Contents(ctx)
	w.must(err)
	var got, want []int
	for name := range contents.Live {
		rows, err := parquet.ReadFile[struct {
			ID int64 `parquet:"id,optional"`
		}](filepath.Join(w.to, name))
		w.must(err)
		for _, row := range rows {
			got = append(got, int(row.ID))
		}
	}
	events := 0
	for _, n := range w.shape.inputs {
		events += n
	}
	for id := range events {
		if !w.ledger.Bad(id) {
			want = append(want, id)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		err = fmt.Errorf("the table has the events %v, want %v", got, want)
	}
	return errors.Join(err, oracle.CheckAnnounced(oracle.Dir(w.to), w.messages(p.Committed().Name())))
}
