package engine_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/keyed"
)

func TestAReplaysTimeExpiresNoState(t *testing.T) {
	c := config("", 1)
	c.Handler = handler.Ref(keyed.Define("count", keyed.Func(func(_ *keyed.Context, n *int, _ event.Event) error {
		*n++
		return nil
	}), keyed.TTL(time.Minute)))
	g, now := restored(t, c, 0), time.Unix(1e9, 0)
	apply := func(key string, at time.Time, replay *record.Replay) {
		r := recordOf(`{"k":%q}`, key)
		r.Msg.Time, r.Replay = at, replay
		must(t, g.Apply(r, 0))
	}
	apply("a", now, nil)
	apply("a", now.Add(-time.Hour), &record.Replay{})
	apply("b", now.Add(time.Hour), &record.Replay{})
	must(t, g.Fire(now.Add(time.Second)))
	equal(t, list(t, g), []string{`{"key":"a","state":2}`, `{"key":"b","state":1}`})
}
