package table

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/objstore"
)

// expirySlack is the part of the retention by which expiry may be late, so that it goes in batches.
const expirySlack = 10

// expire takes old snapshots out of the table, and then deletes what only they needed.
func (p *pass) expire(ctx context.Context) error {
	var collects bool
	err := p.change(ctx, func(m *metadata) *change {
		collects = !strings.EqualFold(m.Properties["gc.enabled"], "false")
		if !collects || len(m.expirable(p.now.Add(-p.SnapshotRetention/expirySlack), p.SnapshotRetention)) == 0 {
			return nil
		}
		return &change{expired: m.expirable(p.now, p.SnapshotRetention)}
	})
	if err != nil || !collects {
		return err
	}
	m, err := p.latest(ctx)
	if err != nil {
		return err
	}
	return p.sweep(ctx, m)
}

// minSnapshotsProperty is Iceberg's own setting for how many snapshots of each branch stay, whatever their age.
const minSnapshotsProperty = "history.expire.min-snapshots-to-keep"

// expirable returns the snapshots past the retention that no tag names, and no branch
// keeps. A branch's own settings come before the table's.
func (m *metadata) expirable(now time.Time, retention time.Duration) (ids []int64) {
	cutoff, kept := now.Add(-retention).UnixMilli(), map[int64]bool{}
	refs := map[string]ref{}
	maps.Copy(refs, m.Refs)
	refs[mainBranch] = m.Refs[mainBranch].at(m.currentID())
	for _, r := range refs {
		if kept[r.id()] = true; !r.isBranch() {
			continue
		}
		since := now.UnixMilli() - cmp.Or(r.number("max-snapshot-age-ms"), retention.Milliseconds())
		least := cmp.Or(r.number("min-snapshots-to-keep"), m.number(minSnapshotsProperty))
		for i, s := range m.ancestry(r.id()) {
			// The first that is older was the head until a time that is not.
			if kept[s.ID] = true; s.Time < min(since, cutoff) && int64(i+1) >= least {
				break
			}
		}
	}
	for _, s := range m.Snapshots {
		if !kept[s.known.ID] && s.known.Time < cutoff {
			ids = append(ids, s.known.ID)
		}
	}
	return ids
}

// horizon says which files can be garbage. One that was written for a sequence number up
// to the oldest snapshot's, and that this snapshot lacks, is in none of its descendants;
// nor can a commit for that number still land. Any other snapshot, of a tag or a
// branch, is taken to hold all that was written up to its own number.
type horizon struct {
	oldest *snapshot // of the unbroken line that ends in the current snapshot
	pinned int64
}

func (m *metadata) horizon() horizon {
	line, inLine := m.ancestry(m.currentID()), map[int64]bool{}
	for _, s := range line {
		inLine[s.ID] = true
	}
	h := horizon{oldest: line[len(line)-1]}
	for _, s := range m.Snapshots {
		if !inLine[s.known.ID] {
			h.pinned = max(h.pinned, s.known.Sequence)
		}
	}
	return h
}

// sequenceOf returns the number with which a name starts.
func sequenceOf(key string) (n int64, ok bool) {
	digits, _, _ := strings.Cut(path.Base(key), "-")
	n, err := strconv.ParseInt(digits, 10, 64)
	return n, err == nil
}

// sweep deletes garbage, whoever expired the snapshots, if the horizon has moved.
func (p *pass) sweep(ctx context.Context, m *metadata) error {
	h := m.horizon()
	at := [2]int64{h.oldest.Sequence, h.pinned}
	if at == p.swept {
		return nil
	}
	manifests, err := p.readList(ctx, m, h.oldest)
	if err != nil {
		return err
	}
	if err := p.sweepData(ctx, m, h, manifests); err != nil {
		return err
	}
	needed := map[string]bool{canonical(h.oldest.List): true}
	for _, manifest := range manifests {
		needed[canonical(manifest.FilePath())] = true
	}
	keys, err := listKeys(ctx, p.store, m.avroDir())
	if err != nil {
		return err
	}
	err = p.delete(ctx, slices.DeleteFunc(keys, func(key string) bool {
		born, ok := sequenceOf(key)
		return !ok || born > h.oldest.Sequence || born <= h.pinned || needed[m.path(key)]
	}))
	if err == nil {
		p.swept = at
	}
	return err
}

func (p *pass) delete(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := p.Fence(ctx); err != nil {
		return err
	}
	return p.store.Delete(ctx, keys)
}

// sweepData deletes those files of the rewrites behind the horizon that the oldest snapshot lacks.
func (p *pass) sweepData(ctx context.Context, m *metadata, h horizon, manifests []iceberg.ManifestFile) error {
	notes, err := listKeys(ctx, p.store, m.unsweptDir())
	if err != nil {
		return err
	}
	var swept []string
	garbage := map[string]bool{}
	for _, note := range notes {
		if begun, ok := sequenceOf(note); !ok || begun >= h.oldest.Sequence {
			continue
		}
		r, err := p.settle(ctx, note)
		if errors.Is(err, objstore.ErrNotFound) {
			continue // another sweep was first
		} else if err != nil {
			return err
		}
		if r.Sequence <= h.oldest.Sequence && (r.Sequence == 0 || r.Since > h.pinned) {
			swept = append(swept, note)
			for _, name := range names(slices.Concat(r.Removed, r.Added)) {
				garbage[name] = true
			}
		}
	}
	if len(swept) == 0 {
		return nil
	}
	err = p.walk(ctx, m, manifests, func(_ iceberg.ManifestFile, entry iceberg.ManifestEntry) {
		key, _ := m.key(entry.DataFile().FilePath())
		delete(garbage, key)
	})
	if err != nil {
		return err
	}
	var keys []string
	for key := range garbage {
		if strings.HasSuffix(key, naming.TableSuffix) {
			keys = append(keys, key)
		}
	}
	if err := p.delete(ctx, keys); err != nil {
		return err
	}
	return p.delete(ctx, swept)
}

// settle returns the record of a noted rewrite. If there is none, it makes the one that forbids a commit.
func (t *Table) settle(ctx context.Context, note string) (*rewrite, error) {
	r, key := &rewrite{}, rewritesDir+path.Base(note)
	if err := read(ctx, t.store, key, r, &r.V); !errors.Is(err, objstore.ErrNotFound) {
		return r, err
	}
	if err := read(ctx, t.store, note, r, &r.V); err != nil {
		return nil, err
	}
	if err := t.store.Create(ctx, key, marshal(r)); !errors.Is(err, objstore.ErrExists) {
		return r, err
	}
	r = &rewrite{}
	return r, read(ctx, t.store, key, r, &r.V)
}
