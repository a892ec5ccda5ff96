package table

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
)

// witnessColumns bounds the columns whose bounds a witness has.
const witnessColumns = 4

// witness describes the largest file of the last snapshot to which Millrace added any. Once
// other engines have expired the way back to that snapshot, its records stand for it.
type witness struct {
	// Of is Millrace's last snapshot as the witness was stored. An earlier build moves on without it.
	Of       int64            `json:"of"`
	Sequence int64            `json:"sequence"`
	Records  int64            `json:"records"`
	Bounds   map[int][2]int64 `json:"bounds,omitempty"` // by column ID

}

func (m *metadata) witness() (w witness) {
	if json.Unmarshal([]byte(m.Properties[witnessProperty]), &w) != nil || w.Of != m.number(sequenceProperty) {
		return witness{}
	}
	return w
}

// witness returns what is to stand for the draft, which is nothing if the earlier one's records may be gone.
func (d *draft) witness() (w witness, err error) {
	if d.largest == nil {
		if earlier := d.base.witness(); d.lastRemoved < earlier.Sequence && d.base.currentID() == d.base.number(snapshotProperty) {
			w = earlier
		}
		w.Of = d.Sequence
		return w, nil
	}
	schema, err := d.base.schema()
	if err != nil {
		return w, err
	}
	w = witness{Of: d.Sequence, Sequence: d.Sequence, Records: d.largest.Count(), Bounds: map[int][2]int64{}}
	for _, kind := range []iceberg.Type{iceberg.PrimitiveTypes.TimestampTz, iceberg.PrimitiveTypes.Int64} {
		for _, column := range schema.Fields() {
			if bounds, known := boundsOf(d.largest, column.ID); known && column.Type.Equals(kind) && len(w.Bounds) < witnessColumns {
				w.Bounds[column.ID] = bounds
			}
		}
	}
	return w, nil
}

// boundsOf reads those of a column of times or longs.
func boundsOf(f iceberg.DataFile, column int) (bounds [2]int64, known bool) {
	for end, bound := range [][]byte{f.LowerBoundValues()[column], f.UpperBoundValues()[column]} {
		if len(bound) != 8 {
			return bounds, false
		}
		bounds[end] = int64(binary.LittleEndian.Uint64(bound))
	}
	return bounds, true
}

// mayBeIn is false if a file's statistics prove that it has none of the witness's records.
func (w witness) mayBeIn(f iceberg.DataFile) bool {
	for column, ours := range w.Bounds {
		theirs, known := boundsOf(f, column)
		if known && (theirs[1] < ours[0] || theirs[0] > ours[1]) || f.NullValueCounts()[column] == f.Count() {
			return false
		}
	}
	return true
}

// checkLineage refuses a table whose branch no longer leads through Millrace's last snapshot.
func (t *Table) checkLineage(ctx context.Context, m *metadata) error {
	ours, sequence := m.number(snapshotProperty), m.number(sequenceProperty)
	if ours == 0 {
		return nil
	}
	line := m.ancestry(m.currentID())
	if len(line) == 0 {
		return t.rolledBack(m)
	}
	var follows bool
	switch i, oldest := slices.IndexFunc(line, func(s *snapshot) bool { return s.Sequence <= sequence }), line[len(line)-1]; {
	case i >= 0:
		follows = line[i].ID == ours
	case oldest.Parent != nil && *oldest.Parent == ours:
		follows = true
	case oldest.Sequence == sequence+1 && (oldest.Parent != nil || m.snapshot(ours) != nil):
		// No snapshot came between the two. PyIceberg clears a parent's ID, but only as it expires that parent.
	default:
		var err error
		if follows, err = t.bearsWitness(ctx, m, oldest); err != nil {
			return err
		}
	}
	if !follows {
		return t.rolledBack(m)
	}
	return nil
}

// bearsWitness reports whether a snapshot of unknown descent names a file of the witness's
// sequence number, or has later files that can hold most of its records.
func (t *Table) bearsWitness(ctx context.Context, m *metadata, s *snapshot) (bool, error) {
	w := m.witness()
	if w.Records == 0 {
		return true, nil
	}
	manifests, err := t.readList(ctx, m, s)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(manifests, func(f iceberg.ManifestFile) bool { return f.SequenceNum() == w.Sequence }) {
		return true, nil
	}
	var room int64
	for _, manifest := range manifests {
		if manifest.SequenceNum() < w.Sequence || manifest.ManifestContent() != iceberg.ManifestContentData {
			continue
		}
		data, err := t.readPath(ctx, m, manifest.FilePath())
		if err != nil {
			return false, err
		}
		err = everyEntry(manifest, data, func(e iceberg.ManifestEntry) error {
			if e.SequenceNum() == w.Sequence {
				room += w.Records // even as deleted, or rewritten under that number
			} else if e.SequenceNum() > w.Sequence && e.Status() != iceberg.EntryStatusDELETED && w.mayBeIn(e.DataFile()) {
				room += e.DataFile().Count()
			}
			return nil
		})
		if err != nil || 2*room >= w.Records {
			return err == nil, err
		}
	}
	return false, nil
}

func (t *Table) rolledBack(m *metadata) error {
	ours := m.number(snapshotProperty)
	problem := fmt.Sprintf("%s was rolled back or replaced: its current snapshot does not follow from snapshot %d, which Millrace made", t.name, ours)
	if m.snapshot(ours) != nil {
		return &Error{problem, fmt.Sprintf("make snapshot %d the current one again%s", ours, update)}
	}
	back := "register the table again from a metadata file whose current snapshot that is"
	if t.where.Catalog == "" {
		back = fmt.Sprintf("copy a metadata file whose current snapshot that is to %s", m.path(keyOfVersion(m.version+1)))
	}
	return &Error{problem + " and another engine has expired",
		fmt.Sprintf("restore any of its files that are gone and %s%s, or if its records were taken out on purpose, remove the table property %s%s", back, rebuild, snapshotProperty, update)}
}
