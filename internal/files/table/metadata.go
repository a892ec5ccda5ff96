package table

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
)

const (
	formatVersion = 2
	mainBranch    = "main"
	// lastReservedPartitionID is what partition fields are numbered after.
	lastReservedPartitionID = 999
)

// metadata is a table's metadata file. It keeps whatever it does not know, and is
// never changed once it is in use.
type metadata struct {
	FormatVersion   int                    `json:"format-version"`
	UUID            string                 `json:"table-uuid"`
	Location        string                 `json:"location"`
	LastSequence    int64                  `json:"last-sequence-number"`
	Updated         int64                  `json:"last-updated-ms"`
	LastColumnID    int                    `json:"last-column-id"`
	SchemaID        int                    `json:"current-schema-id"`
	Schemas         []whole[schemaHead]    `json:"schemas"`
	SpecID          int                    `json:"default-spec-id"`
	Specs           []whole[partitionSpec] `json:"partition-specs"`
	LastPartitionID int                    `json:"last-partition-id"`
	Properties      map[string]string      `json:"properties"`
	CurrentSnapshot *int64                 `json:"current-snapshot-id,omitempty"`
	Refs            map[string]ref         `json:"refs"`
	Snapshots       []whole[snapshot]      `json:"snapshots"`
	SnapshotLog     []whole[ofSnapshot]    `json:"snapshot-log"`
	MetadataLog     []whole[earlierFile]   `json:"metadata-log"`
	Statistics      []whole[ofSnapshot]    `json:"statistics,omitempty"`
	PartitionStats  []whole[ofSnapshot]    `json:"partition-statistics,omitempty"`

	unknown map[string]json.RawMessage
	file    string // where it is stored
	version int64  // without a catalog
	opening string // of its file, likewise
}

// whole is an object of which the part in T is understood, and which is written as it was read.
type whole[T any] struct {
	known T
	raw   []byte
}

func wholeOf[T any](known T) whole[T] { return whole[T]{known, marshal(known)} }

func (w whole[T]) MarshalJSON() ([]byte, error) { return w.raw, nil }

func (w *whole[T]) UnmarshalJSON(data []byte) error {
	w.raw = slices.Clone(data)
	return json.Unmarshal(data, &w.known)
}

func marshal[T any](v T) []byte {
	data, _ := json.Marshal(v) // of this package's own types, which all can be
	return data
}

type schemaHead struct {
	ID int `json:"schema-id"`
}

type partitionSpec struct {
	ID     int              `json:"spec-id"`
	Fields []partitionField `json:"fields"`
}

type partitionField struct {
	Source    int    `json:"source-id"`
	ID        int    `json:"field-id"`
	Name      string `json:"name"`
	Transform string `json:"transform"`
}

type snapshot struct {
	ID       int64             `json:"snapshot-id"`
	Parent   *int64            `json:"parent-snapshot-id,omitempty"`
	Sequence int64             `json:"sequence-number"`
	Time     int64             `json:"timestamp-ms"`
	List     string            `json:"manifest-list"`
	Summary  map[string]string `json:"summary"`
	SchemaID int               `json:"schema-id"`
}

type ofSnapshot struct {
	ID   int64 `json:"snapshot-id"`
	Time int64 `json:"timestamp-ms"`
}

type earlierFile struct {
	File string `json:"metadata-file"`
	Time int64  `json:"timestamp-ms"`
}

// ref is a branch or a tag.
type ref map[string]json.RawMessage

// number returns a field, or 0.
func (r ref) number(field string) int64 {
	n, _ := strconv.ParseInt(string(r[field]), 10, 64)
	return n
}

func (r ref) id() int64 { return r.number("snapshot-id") }

func (r ref) isBranch() bool { return string(r["type"]) == `"branch"` }

// at returns the branch moved to a snapshot, with the retention that it has.
func (r ref) at(id int64) ref {
	moved := ref{}
	maps.Copy(moved, r)
	moved["snapshot-id"], moved["type"] = marshal(id), marshal("branch")
	return moved
}

func decodeMetadata(data []byte, file string) (*metadata, error) {
	m := &metadata{file: file}
	if err := cmp.Or(json.Unmarshal(data, m), json.Unmarshal(data, &m.unknown)); err != nil {
		return nil, fmt.Errorf("%s is not an Iceberg table's metadata: %w", file, err)
	}
	for field := range reflect.TypeFor[metadata]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(m.unknown, name)
	}
	return m, nil
}

func (m *metadata) encode() []byte {
	known := marshal(m)
	if len(m.unknown) == 0 {
		return known
	}
	known[len(known)-1] = ','
	return append(known, marshal(m.unknown)[1:]...)
}

// number returns a property, or 0.
func (m *metadata) number(property string) int64 {
	n, _ := strconv.ParseInt(m.Properties[property], 10, 64)
	return n
}

// currentID returns the head of the main branch, or 0.
func (m *metadata) currentID() int64 {
	if main, ok := m.Refs[mainBranch]; ok || m.CurrentSnapshot == nil || *m.CurrentSnapshot == -1 {
		return main.id()
	}
	return *m.CurrentSnapshot
}

func (m *metadata) snapshot(id int64) *snapshot {
	for i := len(m.Snapshots) - 1; i >= 0; i-- {
		if s := &m.Snapshots[i].known; s.ID == id {
			return s
		}
	}
	return nil
}

// ancestry returns a snapshot and its ancestors, newest first, as far as they are kept.
func (m *metadata) ancestry(id int64) (chain []*snapshot) {
	byID := make(map[int64]*snapshot, len(m.Snapshots))
	for i := range m.Snapshots {
		byID[m.Snapshots[i].known.ID] = &m.Snapshots[i].known
	}
	for s := byID[id]; s != nil; s = byID[*s.Parent] {
		delete(byID, s.ID)
		if chain = append(chain, s); s.Parent == nil {
			break
		}
	}
	return chain
}

func (m *metadata) schema() (*iceberg.Schema, error) {
	for _, s := range m.Schemas {
		if s.known.ID == m.SchemaID {
			schema := &iceberg.Schema{}
			return schema, json.Unmarshal(s.raw, schema)
		}
	}
	return nil, fmt.Errorf("%s lacks its current schema", m.file)
}

func (m *metadata) spec(id int) (spec iceberg.PartitionSpec, err error) {
	for _, s := range m.Specs {
		if s.known.ID == id {
			return spec, json.Unmarshal(s.raw, &spec)
		}
	}
	return spec, fmt.Errorf("%s lacks partition spec %d", m.file, id)
}

// key returns a path of the table as a key of the target.
func (m *metadata) key(path string) (key string, inside bool) {
	return strings.CutPrefix(canonical(path), canonical(m.Location)+"/")
}

func (m *metadata) path(key string) string { return canonical(m.Location) + "/" + key }

// change is one atomic update of a table.
type change struct {
	schema      *iceberg.Schema // is added, and becomes the current one
	spec        *partitionSpec  // is added
	defaultSpec *int
	snapshot    *snapshot // is added, and becomes the head
	expired     []int64
	properties  map[string]string
}

// after returns the metadata that a change makes of m, at a time.
func (m *metadata) after(c change, now int64) *metadata {
	next := *m
	next.Updated, next.Properties, next.Refs = max(now, m.Updated), map[string]string{}, map[string]ref{}
	maps.Copy(next.Properties, m.Properties)
	maps.Copy(next.Properties, c.properties)
	maps.Copy(next.Refs, m.Refs)
	if c.schema != nil {
		next.Schemas = append(slices.Clip(m.Schemas), whole[schemaHead]{schemaHead{c.schema.ID}, marshal(c.schema)})
		next.SchemaID, next.LastColumnID = c.schema.ID, max(m.LastColumnID, c.schema.HighestFieldID())
	}
	if c.spec != nil {
		next.Specs = append(slices.Clip(m.Specs), wholeOf(*c.spec))
		for _, f := range c.spec.Fields {
			next.LastPartitionID = max(next.LastPartitionID, f.ID)
		}
	}
	if c.defaultSpec != nil {
		next.SpecID = *c.defaultSpec
	}
	if s := c.snapshot; s != nil {
		next.Snapshots = append(slices.Clip(m.Snapshots), wholeOf(*s))
		next.SnapshotLog = append(slices.Clip(m.SnapshotLog), wholeOf(ofSnapshot{s.ID, s.Time}))
		// A pointer into the snapshot would keep its draft alive, and through that every earlier version.
		next.Refs[mainBranch], next.CurrentSnapshot, next.LastSequence = m.Refs[mainBranch].at(s.ID), new(s.ID), s.Sequence
	}
	if len(c.expired) > 0 {
		next.expire(c.expired)
	}
	// Readers take no null for a list.
	next.Snapshots, next.SnapshotLog = orEmpty(next.Snapshots), orEmpty(next.SnapshotLog)
	return &next
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

func (m *metadata) expire(ids []int64) {
	gone := map[int64]bool{}
	for _, id := range ids {
		gone[id] = true
	}
	m.Snapshots = slices.DeleteFunc(slices.Clone(m.Snapshots), func(s whole[snapshot]) bool { return gone[s.known.ID] })
	for _, list := range []*[]whole[ofSnapshot]{&m.Statistics, &m.PartitionStats} {
		*list = slices.DeleteFunc(slices.Clone(*list), func(s whole[ofSnapshot]) bool { return gone[s.known.ID] })
	}
	// A hole in the log would give a time to the wrong snapshot.
	for i, entry := range slices.Backward(m.SnapshotLog) {
		if gone[entry.known.ID] {
			m.SnapshotLog = m.SnapshotLog[i+1:]
			break
		}
	}
}
