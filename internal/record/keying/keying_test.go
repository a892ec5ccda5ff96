package keying_test

import (
	"cmp"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/partition"
)

func TestSubjectGroup(t *testing.T) {
	for subject, want := range map[string]int{
		"in.0": 0, "in.7.127": 127, "12": 12,
		"in.007": -1, "in.128": -1, "in.-1": -1, "in.+1": -1, "in.1x": -1, "in": -1, "in.": -1, "in.18446744073709551617": -1,
	} {
		if got := keying.SubjectGroup(subject, 128); got != want {
			t.Errorf("%q: got %d, want %d", subject, got, want)
		}
	}
}

func TestEveryWayToAGroupAgrees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scheme := partition.Scheme{
			Partitioner: rapid.SampledFrom([]partition.Partitioner{partition.Flink, partition.NATS, partition.Kafka}).Draw(t, "partitioner"),
			KeyType:     rapid.SampledFrom([]partition.KeyType{partition.String, partition.Int32, partition.Int64}).Draw(t, "type"),
			Groups:      rapid.IntRange(1, partition.MaxGroups).Draw(t, "groups"),
		}
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-+]?[0-9]{1,20}(\.0*)?`)).Draw(t, "key")
		keyer, err := keying.New("k", scheme)
		if err != nil {
			t.Fatal(err)
		}
		key, group, err := keyer.Key(record.StringValue(text))
		parsed, parsedGroup, parseErr := keying.Parse(text, scheme)
		if (err == nil) != (parseErr == nil) {
			t.Fatalf("from a record: %v; from text: %v", err, parseErr)
		}
		if err == nil && (string(key) != parsed || group != parsedGroup || group != keying.Group(key, scheme)) {
			t.Fatalf("from a record: %q in %d; from text: %q in %d; again: %d", key, group, parsed, parsedGroup, keying.Group(key, scheme))
		}
	})
}

func TestIntegerKeysSortByValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.Int64().Draw(t, "a"), rapid.Int64().Draw(t, "b")
		if got := keying.Compare(partition.Int64, strconv.AppendInt(nil, a, 10), strconv.AppendInt(nil, b, 10)); got != cmp.Compare(a, b) {
			t.Fatalf("got %d", got)
		}
	})
}

func TestHalfASurrogatePairIsNoKey(t *testing.T) {
	keyer, err := keying.New("k", partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 8})
	if err != nil {
		t.Fatal(err)
	}
	for raw, want := range map[string]string{
		`"\ud83d\ude00"`: "😀", `"\uFFFD\n"`: "\ufffd\n", "\"\ufffd\\n\"": "\ufffd\n",
		`"\ud800"`: "", `"a\ude00\ufffd"`: "", `"\\ufffd\ud83d"`: "",
	} {
		key, _, err := keyer.Key(record.Value{Kind: record.String, Raw: []byte(raw)})
		if string(key) != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", raw, key, err, want)
		}
	}
}
