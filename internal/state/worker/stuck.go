package worker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/record"
)

// These bound what a report says of stuck groups, since it travels in a lease.
const (
	reasonLength   = 1000 // of a handler's error
	stuckExplained = 4    // groups whose error is given
	stuckNamed     = 256  // further groups, by number
)

// describeStuck names the groups that a handler's error holds up: the first on a line each, and the rest on one.
func describeStuck(groups []*group) string {
	var lines, others []string
	for _, g := range groups {
		switch {
		case g.failure == nil:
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
