package table

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// history decodes a table whose current snapshot is 3.
func history(t *testing.T, properties, snapshots string) *metadata {
	t.Helper()
	var m metadata
	if err := json.Unmarshal(fmt.Appendf(nil, `{"format-version":2,"current-snapshot-id":3,"properties":{%s},"snapshots":[%s]}`, properties, snapshots), &m); err != nil {
		t.Fatal(err)
	}
	return &m
}

func TestARollbackShowsInTheParentOfAnExpiredSnapshotsSuccessor(t *testing.T) {
	ours := fmt.Sprintf(`%q:"2",%q:"2"`, snapshotProperty, sequenceProperty)
	for parent, want := range map[int]bool{2: true, 1: false} {
		if got := history(t, ours, fmt.Sprintf(`{"snapshot-id":3,"sequence-number":3,"parent-snapshot-id":%d}`, parent)).descends(); got != want {
			t.Errorf("with the parent %d, the branch leads through snapshot 2: %t", parent, got)
		}
	}
}

func TestExpiryKeepsAsManySnapshotsAsTheTableAsks(t *testing.T) {
	m := history(t, fmt.Sprintf(`%q:"2"`, minSnapshotsProperty),
		`{"snapshot-id":1},{"snapshot-id":2,"parent-snapshot-id":1},{"snapshot-id":3,"parent-snapshot-id":2}`)
	if got := m.expirable(1); !slices.Equal(got, []int64{1}) {
		t.Errorf("snapshots %v would expire, want only the first", got)
	}
}

func TestATableWithAnotherUUIDIsNotTheOneThatWasSeen(t *testing.T) {
	table, m := &Table{}, history(t, fmt.Sprintf(`%q:"1"`, commitsProperty), "")
	for _, step := range []struct {
		uuid    string
		refused bool
	}{{"a", false}, {"a", false}, {"b", true}} {
		m.UUID = step.uuid
		if err := table.check(m); (err != nil) != step.refused {
			t.Errorf("the UUID %s gives %v", step.uuid, err)
		}
	}
}
