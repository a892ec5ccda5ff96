package cli

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

func TestFollowShowsTheRecentRate(t *testing.T) {
	m := &meter{endless: true, p: new(control.Pipeline)}
	if got, want := m.describe(reading{}, reading{records: 3000, recent: 2}, 10*time.Second), "3,000 records, 2/s"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
