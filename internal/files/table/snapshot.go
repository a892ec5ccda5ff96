package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/objstore"
)

const (
	// mergeAt manifests of about one size become one, so each entry is written a few times at most.
	mergeAt = 16
	// fullManifest is the number of entries from which a manifest is left as it is.
	fullManifest = 256
	// mostEntries bounds a new manifest, and so the work of taking one file out of it.
	mostEntries = mergeAt * fullManifest
)

// avroDir holds the manifests and manifest lists that Millrace writes. Their names
// start with the sequence number of the snapshot that they were written for.
func (m *metadata) avroDir() string { return metadataDir + "millrace-" + m.UUID + "/" }

// draft is a snapshot that is being put together on the head. Its user holds the Table's mu.
type draft struct {
	snapshot
	t    *Table
	base *metadata

	specs   map[int]iceberg.PartitionSpec
	added   map[int][]iceberg.ManifestEntry // by spec
	removed map[string]bool                 // by key; true once it has been found
	touched map[string]bool                 // the manifests that may hold those
	counts  map[string]int64
	written int

	largest     iceberg.DataFile // of the added files, by records
	lastRemoved int64            // the greatest sequence number of the removed
}

func (t *Table) newSnapshot(m *metadata, operation string) *draft {
	d := &draft{
		t: t, base: m, specs: map[int]iceberg.PartitionSpec{}, added: map[int][]iceberg.ManifestEntry{}, counts: map[string]int64{},
		snapshot: snapshot{
			ID: 1 + rand.Int64N(math.MaxInt64), Sequence: m.LastSequence + 1, SchemaID: m.SchemaID, Summary: map[string]string{"operation": operation},
		},
	}
	if id := m.currentID(); id != 0 {
		d.Parent = &id
	}
	return d
}

func (d *draft) spec(id int) (spec iceberg.PartitionSpec, err error) {
	spec, known := d.specs[id]
	if !known {
		spec, err = d.base.spec(id)
		d.specs[id] = spec
	}
	return spec, err
}

func (d *draft) add(e commit.Entry, stats format.Stats, specID int, partition map[int]any) error {
	spec, err := d.spec(specID)
	if err != nil {
		return err
	}
	b, err := iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, d.base.path(e.Name), iceberg.ParquetFile, partition, nil, nil, e.Records, e.Size)
	if err != nil {
		return err
	}
	sizes, values, nulls, lower, upper := map[int]int64{}, map[int]int64{}, map[int]int64{}, map[int][]byte{}, map[int][]byte{}
	for _, c := range stats.Columns {
		if sizes[c.ID], values[c.ID], nulls[c.ID] = c.Size, c.Values, c.Nulls; c.Lower != nil {
			lower[c.ID], upper[c.ID] = c.Lower, c.Upper
		}
	}
	file := b.ColumnSizes(sizes).ValueCounts(values).NullValueCounts(nulls).LowerBoundValues(lower).UpperBoundValues(upper).SplitOffsets(stats.Offsets).Build()
	d.added[specID] = append(d.added[specID], iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &d.ID, nil, nil, file))
	if d.largest == nil || e.Records > d.largest.Count() {
		d.largest = file
	}
	d.counts["added-data-files"]++
	d.counts["added-records"] += e.Records
	d.counts["added-files-size"] += e.Size
	return nil
}

// commit writes the snapshot's manifests and their list, and makes it the head.
func (d *draft) commit(ctx context.Context, properties map[string]string) error {
	manifests, err := d.writeAdded(ctx)
	if err != nil {
		return err
	}
	carried, err := d.carry(ctx)
	if err != nil {
		return err
	}
	for _, found := range d.removed {
		if !found {
			return errConflict
		}
	}
	manifests = append(manifests, carried...)
	for i, m := range manifests {
		manifests[i] = withEmptyBounds(m)
	}
	var list bytes.Buffer
	if err := iceberg.WriteManifestList(formatVersion, &list, d.ID, d.Parent, &d.Sequence, 0, manifests); err != nil {
		return err
	}
	if d.List, err = d.put(ctx, "list", list.Bytes()); err != nil {
		return err
	}
	if manifests, err = iceberg.ReadManifestList(&list); err != nil { // now with their sequence numbers
		return err
	}
	w, err := d.witness()
	if err != nil {
		return err
	}
	d.summarize(manifests)
	d.Time = max(time.Now().UnixMilli(), d.base.Updated)
	properties[snapshotProperty], properties[sequenceProperty], properties[witnessProperty] = fmt.Sprint(d.ID), fmt.Sprint(d.Sequence), string(marshal(w))
	d.t.list = manifestList{d.List, manifests}
	return d.t.commit(ctx, d.base, change{snapshot: &d.snapshot, properties: properties})
}

// withEmptyBounds keeps a partition's bound that is the empty string. iceberg-go would
// write it as null, from which readers conclude that no filter matches the manifest.
func withEmptyBounds(m iceberg.ManifestFile) iceberg.ManifestFile {
	summaries, mended := m.Partitions(), false
	for _, s := range summaries {
		for _, bound := range []*[]byte{s.LowerBound, s.UpperBound} {
			if bound != nil && len(*bound) == 0 {
				*bound, mended = []byte{}, true
			}
		}
	}
	if !mended {
		return m
	}
	return iceberg.NewManifestFile(m.Version(), m.FilePath(), m.Length(), m.PartitionSpecID(), m.SnapshotID()).
		Content(m.ManifestContent()).SequenceNum(m.SequenceNum(), m.MinSequenceNum()).KeyMetadata(m.KeyMetadata()).Partitions(summaries).
		AddedFiles(m.AddedDataFiles()).ExistingFiles(m.ExistingDataFiles()).DeletedFiles(m.DeletedDataFiles()).
		AddedRows(m.AddedRows()).ExistingRows(m.ExistingRows()).DeletedRows(m.DeletedRows()).Build()
}

func (d *draft) put(ctx context.Context, kind string, data []byte) (path string, err error) {
	d.written++
	key := fmt.Sprintf("%s%010d-%d-%s%d.avro", d.base.avroDir(), d.Sequence, d.ID, kind, d.written)
	return d.base.path(key), d.t.store.Create(ctx, key, data)
}

func (d *draft) writeAdded(ctx context.Context) (manifests []iceberg.ManifestFile, err error) {
	schema, err := d.base.schema()
	if err != nil {
		return nil, err
	}
	for _, spec := range slices.Sorted(maps.Keys(d.added)) {
		for entries := range slices.Chunk(d.added[spec], mostEntries) {
			manifest, err := d.writeManifest(ctx, spec, schema, func(w *iceberg.ManifestWriter) error {
				for _, entry := range entries {
					if err := w.Add(entry); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, manifest)
		}
	}
	return manifests, nil
}

func (d *draft) writeManifest(ctx context.Context, specID int, schema *iceberg.Schema, fill func(*iceberg.ManifestWriter) error) (iceberg.ManifestFile, error) {
	spec, err := d.spec(specID)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	w, err := iceberg.NewManifestWriter(formatVersion, &data, spec, schema, d.ID)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(fill(w), w.Close()); err != nil {
		return nil, fmt.Errorf("writing a manifest: %w", err)
	}
	path, err := d.put(ctx, "manifest", data.Bytes())
	if err != nil {
		return nil, err
	}
	return w.ToManifestFile(path, int64(data.Len()))
}

func liveFiles(m iceberg.ManifestFile) int { return int(m.AddedDataFiles() + m.ExistingDataFiles()) }

// carry returns the parent's manifests, with the removed files taken out, and with
// small ones merged.
func (d *draft) carry(ctx context.Context) (manifests []iceberg.ManifestFile, err error) {
	parent := d.base.snapshot(d.base.currentID())
	if parent == nil {
		return nil, nil
	}
	before := d.t.list.manifests
	if d.t.list.path != parent.List {
		if before, err = d.t.readList(ctx, d.base, parent); err != nil {
			return nil, err
		}
	}
	type class struct{ spec, size int }
	const touched = -1
	classes := map[class][]iceberg.ManifestFile{}
	for _, m := range before {
		_, inside := d.base.key(m.FilePath())
		switch c := (class{int(m.PartitionSpecID()), (bits.Len(uint(liveFiles(m))) - 1) / 4}); {
		case !m.HasAddedFiles() && !m.HasExistingFiles():
		case d.touched[m.FilePath()]:
			c.size = touched
			classes[c] = append(classes[c], m)
		case m.ManifestContent() != iceberg.ManifestContentData || liveFiles(m) <= 0 || liveFiles(m) >= fullManifest || !inside:
			manifests = append(manifests, m)
		default:
			classes[c] = append(classes[c], m)
		}
	}
	for c, group := range classes {
		for len(group) >= mergeAt || c.size == touched && len(group) > 0 {
			n, entries := 1, liveFiles(group[0])
			for ; n < len(group) && entries+liveFiles(group[n]) <= mostEntries; n++ {
				entries += liveFiles(group[n])
			}
			merged, err := d.merge(ctx, group[:n])
			if err != nil {
				return nil, err
			}
			manifests, group = append(manifests, merged), group[n:]
		}
		manifests = append(manifests, group...)
	}
	// Newest first, as readers expect, and the same whatever the order of the classes.
	slices.SortStableFunc(manifests, func(a, b iceberg.ManifestFile) int { return int(b.MinSequenceNum() - a.MinSequenceNum()) })
	return manifests, nil
}

func (d *draft) merge(ctx context.Context, group []iceberg.ManifestFile) (iceberg.ManifestFile, error) {
	read, err := d.t.fetch(ctx, d.base, group)
	if err != nil {
		return nil, err
	}
	// The manifest's own schema has the columns of its spec, which the table's may have lost.
	first, err := iceberg.NewManifestReader(group[0], bytes.NewReader(read[0]))
	if err != nil {
		return nil, err
	}
	defer first.Close()
	schema, err := first.Schema()
	if err != nil {
		return nil, err
	}
	return d.writeManifest(ctx, int(group[0].PartitionSpecID()), schema, func(w *iceberg.ManifestWriter) error {
		for i, m := range group {
			if err := eachEntry(m, read[i], func(entry iceberg.ManifestEntry) error { return d.keepOrRemove(w, entry) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d *draft) keepOrRemove(w *iceberg.ManifestWriter, entry iceberg.ManifestEntry) error {
	file := entry.DataFile()
	key, _ := d.base.key(file.FilePath())
	if _, removed := d.removed[key]; !removed {
		return w.Existing(entry)
	}
	d.removed[key], d.lastRemoved = true, max(d.lastRemoved, entry.SequenceNum())
	d.counts["deleted-data-files"]++
	d.counts["deleted-records"] += file.Count()
	d.counts["removed-files-size"] += file.FileSizeBytes()
	return w.Delete(entry)
}

func (d *draft) summarize(manifests []iceberg.ManifestFile) {
	totals := map[string]string{"total-files-size": "0", "total-delete-files": "0", "total-position-deletes": "0", "total-equality-deletes": "0"}
	parent := d.base.snapshot(d.base.currentID())
	for name, total := range totals {
		if parent != nil {
			total = parent.Summary[name]
		}
		if n, err := strconv.ParseInt(total, 10, 64); err == nil {
			d.counts[name] = n
		}
	}
	if _, known := d.counts["total-files-size"]; known {
		d.counts["total-files-size"] += d.counts["added-files-size"] - d.counts["removed-files-size"]
	}
	d.counts["total-data-files"], d.counts["total-records"] = 0, 0
	for _, m := range manifests {
		if m.ManifestContent() == iceberg.ManifestContentData {
			d.counts["total-data-files"] += int64(liveFiles(m))
			d.counts["total-records"] += m.AddedRows() + m.ExistingRows()
		}
	}
	for name, n := range d.counts {
		d.Summary[name] = fmt.Sprint(n)
	}
}

func (t *Table) readPath(ctx context.Context, m *metadata, path string) ([]byte, error) {
	key, inside := m.key(path)
	if !inside {
		return nil, &Error{fmt.Sprintf("%s has the metadata file %s outside its location", t.name, path), "have the engine that put it there write it inside" + update}
	}
	return objstore.ReadAll(ctx, t.store, key)
}

func (t *Table) readList(ctx context.Context, m *metadata, s *snapshot) ([]iceberg.ManifestFile, error) {
	data, err := t.readPath(ctx, m, s.List)
	if err != nil {
		return nil, err
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", s.List, errUnreadable, err)
	}
	return manifests, nil
}

// fetch returns the bytes of each manifest.
func (t *Table) fetch(ctx context.Context, m *metadata, manifests []iceberg.ManifestFile) ([][]byte, error) {
	read := make([][]byte, len(manifests))
	return read, each(ctx, len(manifests), readsAtOnce, func(ctx context.Context, i int) (err error) {
		read[i], err = t.readPath(ctx, m, manifests[i].FilePath())
		return err
	})
}

// eachEntry visits the files that a manifest has in the table.
func eachEntry(m iceberg.ManifestFile, data []byte, visit func(iceberg.ManifestEntry) error) error {
	return everyEntry(m, data, func(entry iceberg.ManifestEntry) error {
		if entry.Status() == iceberg.EntryStatusDELETED {
			return nil
		}
		return visit(entry)
	})
}

// everyEntry also visits those that its snapshot took out.
func everyEntry(m iceberg.ManifestFile, data []byte, visit func(iceberg.ManifestEntry) error) error {
	r, err := iceberg.NewManifestReader(m, bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("%s %w: %w", m.FilePath(), errUnreadable, err)
	}
	defer r.Close()
	for {
		entry, err := r.ReadEntry()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s %w: %w", m.FilePath(), errUnreadable, err)
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
}

// walk visits the data files of some manifests, with few of those in memory.
func (t *Table) walk(ctx context.Context, m *metadata, manifests []iceberg.ManifestFile, visit func(iceberg.ManifestFile, iceberg.ManifestEntry)) error {
	manifests = slices.DeleteFunc(slices.Clone(manifests), func(f iceberg.ManifestFile) bool { return f.ManifestContent() != iceberg.ManifestContentData })
	for some := range slices.Chunk(manifests, mergeAt) {
		read, err := t.fetch(ctx, m, some)
		for i := 0; err == nil && i < len(some); i++ {
			err = eachEntry(some[i], read[i], func(entry iceberg.ManifestEntry) error { visit(some[i], entry); return nil })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
