package engine

import (
	"bytes"
	"fmt"
	"testing"
)

func TestMemoryFollowsTheStateAndNotItsHistory(t *testing.T) {
	const live = 100
	tbl := newTable()
	put := func(n int, state []byte) {
		key := fmt.Append(nil, n)
		s, _ := tbl.find(key)
		tbl.put(s, key, state, true)
	}
	for n := range 20_000 {
		put(n, bytes.Repeat([]byte("x"), 1000))
		put(n, fmt.Append(nil, -n))
		put(n-live, nil)
		if n%10 == 9 {
			tbl.settle()
		}
	}
	if tbl.keys != live || len(tbl.rows) > 100*live || len(tbl.slots) > 10*live {
		t.Errorf("%d keys take %d bytes and %d slots", tbl.keys, len(tbl.rows), len(tbl.slots))
	}
	for n := 20_000 - live; n < 20_000; n++ {
		if _, state := tbl.find(fmt.Append(nil, n)); string(state) != fmt.Sprint(-n) {
			t.Fatalf("key %d has %q", n, state)
		}
	}
}
