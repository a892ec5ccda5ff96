package worker

import (
	"errors"
	"strings"
	"testing"
)

func TestEveryStuckGroupIsNamed(t *testing.T) {
	var groups []*group
	for i := range 7 {
		groups = append(groups, &group{index: i, attempts: 2, failure: errors.New("two\nlines")})
	}
	groups[1].failure = nil
	lines := strings.Split(describeStuck(groups), "\n")
	if len(lines) != 5 || lines[1] != `key group 2 is retrying (attempt 2): two\nlines` || !strings.HasSuffix(lines[4], "too: 5, 6") {
		t.Errorf("the report says %q", lines)
	}
}
