package worker

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
)

// These bound what a report says of stuck groups, since it travels in a lease.
const (
	reasonLength   = 1000 // of a handler's error
	stuckExplained = 4    // groups whose error is given
	stuckNamed     = 256  // further groups, by number
	stuckListed    = 32   // calls that one skip can name
)

// describeStuck names the groups that a handler's error or slow call holds up: the first on a line each, and the rest on one.
func describeStuck(groups []*group) string {
	var lines, others []string
	for _, g := range groups {
		switch {
		case g.failure == nil && (!g.inCall() || !g.slow.shown):
		case len(lines) < stuckExplained && g.failure == nil:
			lines = append(lines, record.Printable(fmt.Sprintf("key group %d has been waiting since %s for the handler to return (attempt %d), on %s",
				g.index, g.slow.since.UTC().Format(time.RFC3339), g.attempts+1, g.slow.site)))
		case len(lines) < stuckExplained:
			lines = append(lines, record.Printable(fmt.Sprintf("key group %d is retrying (attempt %d): %.*s", g.index, g.attempts, reasonLength, g.failure)))
		default:
			others = append(others, strconv.Itoa(g.index))
		}
	}
	if more := len(others) - stuckNamed; more > 0 {
		others = append(others[:stuckNamed], fmt.Sprintf("and %d more", more))
	}
	if len(others) > 0 {
		lines = append(lines, "key groups that are retrying too: "+strings.Join(others, ", "))
	}
	return strings.Join(lines, "\n")
}

// stuckAt returns the call that holds a group up, if one does.
func (g *group) stuckAt() (at engine.Site, stuck bool) {
	if g.inCall() {
		return g.slow.site, g.slow.shown
	} else if g.failure == nil {
		return at, false
	}
	at, attempts := g.state.Failing()
	return at, attempts > 0
}

func listStuck(groups []*group) (list []wire.Stuck) {
	for _, g := range groups {
		if at, stuck := g.stuckAt(); stuck && len(list) < stuckListed {
			list = append(list, wire.Stuck{Group: g.index, ID: at.ID(), Call: at.String()})
		}
	}
	return list
}
