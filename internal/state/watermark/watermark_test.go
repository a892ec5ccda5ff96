package watermark_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/state/watermark"
)

const second = watermark.Time(time.Second / time.Microsecond)

func TestWatermark(t *testing.T) {
	g := watermark.NewGenerator()
	for _, step := range []struct {
		why                 string
		stored, event, want watermark.Time
	}{
		{"the first event", 1000, 50, 40},
		{"an earlier one", 1000, 20, 40},
		{"a pause that is not quiet", 1001, 0, 40},
		{"a quiet source", 1011, 0, 49},
		{"a time far ahead", 1011, 1072, 49},
		{"a time a little ahead", 1011, 1071, 1061},
		{"a server's clock that goes back", 900, 0, 1061},
	} {
		g.Message(step.stored * second)
		if g.Event(step.event*second, 10*second); g.Watermark != step.want*second {
			t.Errorf("after %s the watermark is %d s, want %d", step.why, g.Watermark/second, step.want)
		}
	}
}

func TestTicksChangeNoVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plain, ticked, now := watermark.NewGenerator(), watermark.NewGenerator(), watermark.Time(0)
		for range rapid.IntRange(1, 30).Draw(t, "messages") {
			for range rapid.IntRange(0, 3).Draw(t, "ticks") {
				now += watermark.Time(rapid.Int64Range(0, 3e6).Draw(t, "pause"))
				ticked.Tick(now)
			}
			event := now - watermark.Time(rapid.Int64Range(0, 9e6).Draw(t, "delay"))
			plain.Message(now)
			if ticked.Message(now); plain != ticked {
				t.Fatalf("with ticks %+v, without %+v", ticked, plain)
			}
			plain.Event(event, second)
			ticked.Event(event, second)
		}
		goal := ticked.Watermark + 5*second
		at, _ := ticked.Reaches(goal)
		if ticked.Tick(at); ticked.Watermark != goal {
			t.Fatalf("the tick at %d gave %d, want %d", at, ticked.Watermark, goal)
		}
	})
}
