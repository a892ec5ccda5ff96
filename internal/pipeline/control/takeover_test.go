package control

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

func TestARestoredStateTakesTheRevisionOfItsTarget(t *testing.T) {
	t.Parallel()
	minute, hour := spec.Spec{EventTime: spec.EventTime{Window: time.Minute}}, spec.Spec{EventTime: spec.EventTime{Window: time.Hour}}
	// It was backed up on its way to the revision, and an update has tried to clear its halt.
	restored := State{Spec: minute, Revision: 3, Barriers: 1, Barrier: &Barrier{Number: 1, Next: &hour, Revision: 2}}
	restored.catchUp(State{Spec: hour, Revision: 2, Barriers: 1, Revisions: []Revision{{Number: 1}, {Number: 2}}})
	if restored.Spec.Window != time.Hour || restored.InForce() != 2 || restored.Barrier != nil {
		t.Errorf("revision %d has the window %s and the barrier %+v", restored.InForce(), restored.Spec.Window, restored.Barrier)
	}
}

func TestARestoredStateTakesTheColumnsOfItsTarget(t *testing.T) {
	t.Parallel()
	// evolved has a schema for each of the columns.
	evolved := func(text string) State {
		columns, err := format.ParseColumns(text)
		if err != nil {
			t.Fatal(err)
		}
		s := State{Columns: text}
		if len(columns) > 1 {
			s.Schemas = &Schemas{Number: len(columns) - 1, Latest: format.NewSchema(columns), Widths: []int{1, 2}[:len(columns)-1]}
		}
		return s
	}
	for _, c := range []struct{ restored, kept, want string }{
		{"a:int,b:int,c:int", "a:int,b:int", "a:int,b:int,c:int"},
		{"a:int,b:int", "a:int", "a:int,b:int"},
		{"a:int", "a:int,b:int", "a:int,b:int"},
		{"x:int", "a:int", "a:int"},
		{"a:int,x:int", "a:int,b:int", "a:int,b:int"},
		{"a:int,x:int,b:int", "a:int,b:int", "a:int,b:int"},
	} {
		s := evolved(c.restored)
		if s.catchUp(evolved(c.kept)); s.Columns != c.want {
			t.Errorf("%s beside a target with %s gives %s, want %s", c.restored, c.kept, s.Columns, c.want)
		}
	}
}
