package engine_test

import (
	"fmt"
	"maps"
	"testing"

	"pgregory.net/rapid"
)

func TestCommittedShowsOnlyWhatHasLanded(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		e := newEngine(t, config("last(v)", 1))
		g := e.NewGroup(0)
		c := g.Share(1)
		working, landed := map[string]string{}, map[string]string{}
		var onItsWay map[string]string
		keys := rapid.SampledFrom([]string{"", "a", "b", "c", "d", "e", "f", "g"})
		t.Repeat(map[string]func(*rapid.T){
			"apply": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), fmt.Sprintf(`"%0*d"`, rapid.IntRange(1, 400).Draw(t, "size"), 0)
				must(t, g.Apply(recordOf(`{"k":%q,"v":%s}`, key, value), 0))
				working[key] = `{"last(v)":` + value + "}"
			},
			"erase": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				g.Erase(key)
				delete(working, key)
			},
			"commit": func(*rapid.T) {
				if onItsWay == nil {
					g.Delta(nil)
					onItsWay = maps.Clone(working)
				} else {
					c.Landed(c.Seq() + 1)
					landed, onItsWay = onItsWay, nil
				}
			},
			"": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				c.Landed(c.Seq())
				state, _ := c.State([]byte(key))
				entry, _, err := e.Entry(key, state)
				must(t, err)
				equal(t, string(entry.State), landed[key])
			},
		})
		c.Withdraw()
		_, ok := c.State(nil)
		equal(t, ok, false)
	})
}
