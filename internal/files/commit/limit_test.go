package commit

import (
	"fmt"
	"strings"
	"testing"
)

func TestARoundOverTheLimitNamesOneThatLetsItThrough(t *testing.T) {
	p := &pane{Destinations: map[string]*destination{}}
	for i := range 501 {
		p.Destinations[fmt.Sprint(i)] = &destination{}
	}
	round := NewGatherer(complete(t, Config{Shards: 10_000}, "")).newRound()
	round.commits = []frozen{{pane: p}}
	if _, err := round.Plan(); err == nil || !strings.Contains(err.Error(), "--max-files 5010000`") {
		t.Fatalf("got %v", err)
	}
	round.config.MaxFiles = 5_010_000
	must(t, round.checkSize())
}
