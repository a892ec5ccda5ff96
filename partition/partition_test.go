package partition_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/partition"
)

// vectors returns the rows of a file whose first line names the program that made it.
func vectors(t *testing.T, name string) (rows [][]string) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[2:] {
		rows = append(rows, strings.Split(line, "\t"))
	}
	if len(rows) < 3000 {
		t.Fatalf("%s has only %d rows", name, len(rows))
	}
	return rows
}

func atoi(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestGroupsAgreeWithTheirOrigins(t *testing.T) {
	for name, scheme := range map[string]partition.Scheme{
		"flink_string_keys.tsv": {Partitioner: partition.Flink, KeyType: partition.String},
		"flink_int_keys.tsv":    {Partitioner: partition.Flink, KeyType: partition.Int32},
		"flink_long_keys.tsv":   {Partitioner: partition.Flink, KeyType: partition.Int64},
		"kafka_murmur2.tsv":     {Partitioner: partition.Kafka, KeyType: partition.String},
		"nats_partition.tsv":    {Partitioner: partition.NATS, KeyType: partition.String},
	} {
		t.Run(name, func(t *testing.T) {
			for _, row := range vectors(t, name) {
				key := row[0]
				if scheme.KeyType == partition.String {
					if err := json.Unmarshal([]byte(row[0]), &key); err != nil {
						t.Fatal(err)
					}
				}
				scheme.Groups = atoi(t, row[1])
				if got, err := scheme.Group(key); err != nil || got != atoi(t, row[2]) {
					t.Fatalf("%v: group of %s = %d, %v; want %s", scheme, row[0], got, err, row[2])
				}
			}
		})
	}
}

func TestRangesAgreeWithFlink(t *testing.T) {
	for _, row := range vectors(t, "flink_ranges.tsv") {
		groups, parallelism, index := atoi(t, row[0]), atoi(t, row[1]), atoi(t, row[2])
		first, last := partition.Range(index, parallelism, groups)
		if first != atoi(t, row[3]) || last != atoi(t, row[4]) {
			t.Fatalf("%v: got %d to %d", row, first, last)
		}
		for group := first; group <= last; group++ {
			if owner := partition.Owner(group, parallelism, groups); owner != index {
				t.Fatalf("%v: group %d belongs to %d", row, group, owner)
			}
		}
	}
}

func TestIntegersAreHashedAsTheirSystemWritesThem(t *testing.T) {
	key := int64(-123456)
	for scheme, bytes := range map[partition.Scheme][]byte{
		{partition.NATS, partition.Int64, 720}:   []byte("-123456"),
		{partition.Flink, partition.String, 720}: []byte("-123456"),
		{partition.Kafka, partition.Int32, 720}:  binary.BigEndian.AppendUint32(nil, uint32(key)),
		{partition.Kafka, partition.Int64, 720}:  binary.BigEndian.AppendUint64(nil, uint64(key)),
	} {
		if got, want := scheme.GroupOfInt(key), scheme.GroupOfBytes(bytes); got != want {
			t.Errorf("%v: got %d, want %d", scheme, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	group := func(p partition.Partitioner, k partition.KeyType, groups int, key string) error {
		_, err := partition.Scheme{Partitioner: p, KeyType: k, Groups: groups}.Group(key)
		return err
	}
	for want, err := range map[string]error{
		`partitioner "spark"`:              group("spark", "string", 8, "a"),
		`key type "float"`:                 group("flink", "float", 8, "a"),
		"0 key groups":                     group("flink", "string", 0, "a"),
		"32769 key groups":                 group("flink", "string", 32769, "a"),
		"not an int32":                     group("flink", "int32", 8, "2147483648"),
		"parallelism 9 is more than the 8": partition.CheckWorker(0, 9, 8),
		"index 3 is outside parallelism 3": partition.CheckWorker(3, 3, 8),
		"parallelism 0: use at least 1":    partition.CheckWorker(0, 0, 8),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func ExampleScheme_Group() {
	scheme := partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 128}
	group, _ := scheme.Group("42")
	fmt.Println(group, partition.Owner(group, 4, scheme.Groups))
	// Output: 13 0
}
