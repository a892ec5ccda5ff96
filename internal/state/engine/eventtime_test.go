package engine_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
)

func TestAShuffleThatIsBehindItsGroupHaltsNothing(t *testing.T) {
	c := config("count", 1)
	c.EventTime = engine.EventTime{Watermark: true, Windows: engine.Windows{Length: time.Minute, Slide: time.Minute}}
	projected, _, err := newEngine(t, c).Project(nil, recordOf(`{"k":"a"}`), new(watermark.NewGenerator()))
	must(t, err)
	g := restored(t, c, 0)
	must(t, g.Advance(watermark.Span(time.Hour)))
	must(t, g.ApplyProjected(projected))
	outbox, err := g.TakeOutbox()
	must(t, err)
	equal(t, []int{len(outbox.Outputs), len(outbox.DeadLetters), int(g.Late()), g.Keys()}, []int{0, 1, 1, 0})
	contains(t, outbox.DeadLetters[0].Reason, "late: its time is 1970-01-01T00:00:00Z")
}
