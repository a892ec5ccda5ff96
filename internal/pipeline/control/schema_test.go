package control_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

func TestAColumnKeepsItsIDForLife(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	p := controltest.New(t, spec.Spec{
		Files: spec.Files{To: "/target", Format: "parquet", Columns: "a:int,b:int", Evolve: true}, EventTime: spec.EventTime{Window: time.Minute},
	})
	_, err := p.Pause(ctx)
	check(t, err)
	check(t, p.Place(ctx, control.Files, func(context.Context, *control.Pipeline, int) (uint64, error) { return 0, nil }))
	check(t, p.Report(ctx, control.Files, control.Progress{Barrier: 1}))
	check(t, p.Cross(ctx))

	revise := func(edit func(*spec.Spec)) {
		p, err = p.Update(ctx, func(s *spec.Spec) error { edit(s); return nil })
		check(t, err)
	}
	want := func(want string) {
		t.Helper()
		schema, number, err := p.State().Schema()
		got := fmt.Sprint(number, ":")
		for _, c := range schema.Columns {
			got += fmt.Sprintf(" %s=%d", c.Name, c.ID)
		}
		if check(t, err); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	found := &format.Inference{Version: format.Version2}
	found.Add([]byte(`{"a":"text","c":true}`))
	_, err = p.Evolve(ctx, found)
	check(t, err)
	want("1: a=1 b=2 c=4 _extra=3")
	revise(func(s *spec.Spec) { s.Columns = "d:int,a:float" })
	want("2: d=5 a=1 c=4 _extra=3")
	revise(func(s *spec.Spec) { s.Format, s.Columns, s.Evolve = "jsonl", "", false })
	revise(func(s *spec.Spec) { s.Format = "parquet" })
	_, err = p.SetColumns(ctx, "b:int,c:bool")
	check(t, err)
	want("3: b=6 c=4 _extra=3")
}
