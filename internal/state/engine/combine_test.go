package engine

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/partition"
)

func TestACombinerLetsGoOfTheRowsThatItsStatesHaveLeft(t *testing.T) {
	e, err := New(Config{
		Key: "k", Aggregate: "count,last(v)", Guard: guard.Policy{Mode: guard.Fail, MaxDropped: 1},
		Scheme: partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 1},
	})
	if err != nil {
		t.Fatal(err)
	}
	c, plain, combined := e.NewCombiner(), e.NewGroup(0), e.NewGroup(0)
	for i := range 3000 {
		data := fmt.Appendf(nil, `{"k":"%d","v":"%s"}`, i%3, strings.Repeat("x", i%2*1000))
		projection, _, err := e.Project(nil, &record.Record{Msg: &record.Message{Data: data}, Data: data}, nil)
		if err == nil {
			err = errors.Join(c.Add(projection), plain.ApplyProjected(projection))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if held := len(c.table.rows); held > 2*mostGarbage {
		t.Errorf("it holds %d bytes for three keys", held)
	}
	if n, err := combined.ApplyCombined(c.Append(nil)); n != 3000 || err != nil {
		t.Fatalf("applied %d records, error %v", n, err)
	}
	for _, key := range []string{"0", "1", "2"} {
		_, want := plain.table.find([]byte(key))
		if _, got := combined.table.find([]byte(key)); got == nil || !bytes.Equal(got, want) {
			t.Errorf("key %s has %.20q, want %.20q", key, got, want)
		}
	}
}
