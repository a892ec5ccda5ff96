package guard_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/partition"
)

func scheme(p partition.Partitioner, k partition.KeyType, groups int) partition.Scheme {
	return partition.Scheme{Partitioner: p, KeyType: k, Groups: groups}
}

func newAudit(t *testing.T) *guard.Audit {
	a, err := guard.NewAudit("k", scheme("flink", "string", 128))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func publish(a *guard.Audit, token string, key int) {
	a.Add(&record.Message{Seq: 9, Subject: "orders." + token, Data: fmt.Appendf(nil, `{"k":%d}`, key)})
}

func TestAuditFindsThePublishersScheme(t *testing.T) {
	by := func(s partition.Scheme) func(int) string {
		return func(key int) string { return strconv.Itoa(s.GroupOfInt(int64(key))) }
	}
	for want, token := range map[string]func(key int) string{
		"fit partitioner kafka with 128 groups (":                     by(scheme("kafka", "string", 128)),
		"fit partitioner nats with 12 groups (":                       by(scheme("nats", "string", 12)),
		"fit partitioner flink with 64 groups (":                      by(scheme("flink", "string", 64)),
		"fit partitioner flink with 720 groups (":                     by(scheme("flink", "string", 720)),
		"fit partitioner flink with 256 groups (":                     by(scheme("flink", "string", 256)),
		"fit partitioner flink with 128 groups and key type int64 or": by(scheme("flink", "int32", 128)),
		"fit partitioner kafka with 6 groups and key type int32 (":    by(scheme("kafka", "int32", 6)),
		"no other partitioner":                                        func(key int) string { return strconv.Itoa(key % 128) },
		"explains these keys":                                         func(key int) string { return strconv.Itoa(key % 2) },
		"do not end in a key group":                                   func(int) string { return "created" },
	} {
		a := newAudit(t)
		for key := range 300 {
			publish(a, token(key), key)
		}
		if r := a.Report(); r.Passed() || !strings.Contains(r.Cause, want) || strings.Contains(r.Cause, "too few") {
			t.Errorf("got %q, want %q", r.Cause, want)
		}
	}
}

func TestOneStrayGivesOnlyAGuess(t *testing.T) {
	a := newAudit(t)
	publish(a, strconv.Itoa(scheme("kafka", "string", 128).GroupOfInt(5)), 5)
	if cause := a.Report().Cause; !strings.Contains(cause, "kafka with 128 groups (1 of 1, too few to be sure") {
		t.Error(cause)
	}
}

func TestAuditReport(t *testing.T) {
	a := newAudit(t)
	if !a.Report().Passed() {
		t.Error("an empty stream failed")
	}
	a.Add(&record.Message{Subject: "orders.1", Data: []byte(`{"K":1}`)})
	if a.Report().Passed() {
		t.Error("a stream with no keys passed")
	}
	for range 3 {
		publish(a, "13", 42)
	}
	if !a.Report().Passed() {
		t.Error("an aligned stream failed")
	}
	publish(a, "new", 42)
	var got strings.Builder
	if err := a.Report().Print(&got); err != nil {
		t.Fatal(err)
	}
	want := `Records:     5
Aligned:     3
Misaligned:  1 (25%)
  sequence 9: key "42" belongs to group 13 but arrived on "orders.new", which names no key group
Cause:       these subjects do not end in a key group, so their publisher does not partition
No key:      1 (the first: key field ` + "`k`" + ` is missing)
Skew:        group 13 has 128.0 times the mean; 1 of 128 groups have records
Hottest keys:
           4  "42" (group 13)
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestHotKeyIsFoundAmongMoreKeysThanAreCounted(t *testing.T) {
	a, s := newAudit(t), scheme("flink", "string", 128)
	for key := range guard.MaxAuditKeys + 5000 {
		publish(a, strconv.Itoa(s.GroupOfInt(int64(key))), key)
		if key%100 == 0 {
			publish(a, "13", 42)
		}
	}
	r := a.Report()
	if hot := r.HotKeys[0]; hot.Key != "42" || r.Undercount == 0 || hot.Records+r.Undercount != 1051 {
		t.Errorf("got %+v, too low by up to %d", hot, r.Undercount)
	}
}
