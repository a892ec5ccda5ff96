// Package partition maps a key to its key group, and a key group to the worker that owns it.
//
// A key's group depends only on the key and the [Scheme], never on the number of workers, so
// rescaling moves whole groups and misaligns no record. The hashes are those of Flink, NATS and
// Kafka: a publisher in any language can compute them, and they never change.
package partition

import (
	"encoding/binary"
	"fmt"
	"strconv"
)

// MaxGroups is the greatest number of key groups, as in Flink.
const MaxGroups = 32768

// A Partitioner names a hash from keys to key groups.
type Partitioner string

const (
	// Flink agrees with Flink's DataStream API for String, Integer and Long keys.
	Flink Partitioner = "flink"
	// NATS agrees with the server's partition() subject transform. An integer is hashed as its
	// decimal text, which is how it appears in a subject.
	NATS Partitioner = "nats"
	// Kafka agrees with Kafka's default partitioner. An integer is hashed as 4 or 8 big-endian
	// bytes, which is how Kafka's serializers write it.
	Kafka Partitioner = "kafka"
)

// A KeyType says how a key is hashed and sorted.
type KeyType string

// The key types. Under String, the number 42 and the string "42" are one key.
const (
	String KeyType = "string"
	Int32  KeyType = "int32"
	Int64  KeyType = "int64"
)

// A Scheme is all that decides a key's group.
type Scheme struct {
	Partitioner Partitioner
	KeyType     KeyType
	Groups      int // Flink's maxParallelism
}

// Validate reports a partitioner, key type or number of groups that does not exist.
func (s Scheme) Validate() error {
	switch {
	case s.Partitioner != Flink && s.Partitioner != NATS && s.Partitioner != Kafka:
		return fmt.Errorf("unknown partitioner %q: use flink, nats or kafka", s.Partitioner)
	case s.KeyType != String && s.KeyType != Int32 && s.KeyType != Int64:
		return fmt.Errorf("unknown key type %q: use string, int32 or int64", s.KeyType)
	case s.Groups < 1 || s.Groups > MaxGroups:
		return fmt.Errorf("%d key groups: use 1 to %d", s.Groups, MaxGroups)
	}
	return nil
}

// String reads like "partitioner kafka with 128 groups", and names a key type other than string.
func (s Scheme) String() string {
	text := fmt.Sprintf("partitioner %s with %d groups", s.Partitioner, s.Groups)
	if s.KeyType != String {
		text += " and key type " + string(s.KeyType)
	}
	return text
}

// Group returns the group of a key, which under an integer key type is given in decimal.
// It fails if the scheme is not valid or the key is not of its type.
func (s Scheme) Group(key string) (int, error) {
	if err := s.Validate(); err != nil {
		return 0, err
	}
	if s.KeyType == String {
		return s.GroupOfBytes([]byte(key)), nil
	}
	bits := 64
	if s.KeyType == Int32 {
		bits = 32
	}
	n, err := strconv.ParseInt(key, 10, bits)
	if err != nil {
		return 0, fmt.Errorf("key %q is not an %s", key, s.KeyType)
	}
	return s.GroupOfInt(n), nil
}

// GroupOfBytes returns the group of a string key in UTF-8. The scheme must be valid.
func (s Scheme) GroupOfBytes(key []byte) int {
	switch s.Partitioner {
	case NATS:
		return s.reduce(fnv1a(key))
	case Kafka:
		return s.reduce(murmur2(key))
	default:
		return s.reduce(flinkSpread(javaHashCode(key)))
	}
}

// GroupOfInt returns the group of an integer key, which must fit the key type; under String it is
// that of the key's decimal text. The scheme must be valid.
func (s Scheme) GroupOfInt(key int64) int {
	var buf [20]byte
	bits := uint64(key)
	switch {
	case s.KeyType == String || s.Partitioner == NATS:
		return s.GroupOfBytes(strconv.AppendInt(buf[:0], key, 10))
	case s.Partitioner == Kafka && s.KeyType == Int32:
		return s.GroupOfBytes(binary.BigEndian.AppendUint32(buf[:0], uint32(bits)))
	case s.Partitioner == Kafka:
		return s.GroupOfBytes(binary.BigEndian.AppendUint64(buf[:0], bits))
	case s.KeyType == Int32:
		return s.reduce(flinkSpread(uint32(bits)))
	default:
		return s.reduce(flinkSpread(uint32(bits ^ bits>>32)))
	}
}

func (s Scheme) reduce(hash uint32) int {
	groups := uint32(s.Groups)
	if groups&(groups-1) == 0 { // the usual counts are spared a division
		return int(hash & (groups - 1))
	}
	return int(hash % groups)
}

// CheckWorker reports a worker that could own no key group: it needs
// 0 <= index < parallelism <= groups.
func CheckWorker(index, parallelism, groups int) error {
	switch {
	case parallelism < 1:
		return fmt.Errorf("parallelism %d: use at least 1", parallelism)
	case parallelism > groups:
		return fmt.Errorf("parallelism %d is more than the %d key groups: run fewer workers, or create the pipeline with more --key-groups", parallelism, groups)
	case index < 0 || index >= parallelism:
		return fmt.Errorf("index %d is outside parallelism %d: use 0 to %d", index, parallelism, parallelism-1)
	}
	return nil
}

// Owner returns the index of the worker whose [Range] holds the group.
func Owner(group, parallelism, groups int) int {
	return group * parallelism / groups
}

// Range returns the first and last group, both included, that Flink gives a worker.
// The arguments must pass [CheckWorker].
func Range(index, parallelism, groups int) (first, last int) {
	return (index*groups + parallelism - 1) / parallelism, ((index+1)*groups - 1) / parallelism
}
