package crashtest

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// evolving meets a new field in its second input, and another in its third. All wait in one window, whose files are joined.
func evolving() shape {
	s := filesSpec()
	s.Destination, s.Time, s.Window, s.FileSize, s.Format, s.Evolve = "", "time", time.Hour, 1<<20, "csv", true
	s.Set, s.Select = []string{"z=id >= 5 ? id : nil", "a=id >= 10 ? id : nil"}, []string{"id", "a", "z"}
	s.Columns = "id:int"
	return shape{name: "evolving", specs: []spec.Spec{s}, inputs: []int{5, 5, 3}, check: checkEvolved}
}

// checkEvolved wants each event once, with each value in a column, and the columns in the order in which they came.
func checkEvolved(w *world, p *control.Pipeline) error {
	columns := []string{"id", "z", "a"}
	nulls := strings.NewReplacer(`"a":null`, "", `"z":null`, "") // which get no column
	got, want := map[string]int{}, map[string]int{}
	for id := range 13 {
		row := []string{strconv.Itoa(id), "", ""}
		for i := 1; i <= id/5; i++ {
			row[i] = row[0]
		}
		if !w.ledger.Bad(id) {
			want[fmt.Sprint(row, "")]++
		}
	}
	for m, err := range target.Manifests(w.t.Context(), w.openTarget()) {
		w.must(err)
		for _, f := range m.Files {
			data, err := os.ReadFile(filepath.Join(w.to, f.Name))
			w.must(err)
			rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
			w.must(err)
			width := f.Schema + 1
			if width > len(columns) || !slices.Equal(rows[0], append(columns[:width:width], "_extra")) {
				return fmt.Errorf("%s has schema %d and the columns %v", f.Name, f.Schema, rows[0])
			}
			for _, row := range rows[1:] {
				extra := strings.Trim(nulls.Replace(row[width]), "{,}")
				got[fmt.Sprint(slices.Concat(row[:width], make([]string, len(columns)-width)), extra)]++
			}
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		return fmt.Errorf("the files have the rows %v, want %v", got, want)
	}
	return errors.Join(oracle.CheckAnnounced(oracle.Dir(w.to), w.messages(p.Committed().Name())), w.verify())
}

func (w *world) openTarget() *target.Target {
	t, err := target.Open(w.to, target.Config{NoSync: true})
	w.must(err)
	w.t.Cleanup(func() { _ = t.Close() })
	return t
}

func (w *world) verify() error {
	report, err := target.Verify(w.t.Context(), w.openTarget())
	if err == nil && (!report.OK() || report.TempObjects > 0) {
		err = fmt.Errorf("verify reports %+v", report)
	}
	return err
}
