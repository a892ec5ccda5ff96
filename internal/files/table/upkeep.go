package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// The defaults of a table whose properties lack them.
const (
	defaultFileSize  = 128 << 20
	defaultRetention = 24 * time.Hour
)

// The properties in which a table has its Upkeep, most of them for other engines too.
const (
	fileSizeProperty    = "write.target-file-size-bytes"
	compressionProperty = "write.parquet.compression-codec"
	retentionProperty   = "history.expire.max-snapshot-age-ms"
	retainProperty      = "millrace.retain-ms"
)

// Upkeep is how a table is kept.
type Upkeep struct {
	// FileSize is what small files are rewritten up to, with Compression.
	FileSize    int64
	Compression string
	// SnapshotRetention is how long a snapshot is kept once it is no longer the current one.
	SnapshotRetention time.Duration
	// Retain is how long after its window's end data is removed. Zero is never.
	Retain time.Duration
}

func (u Upkeep) withDefaults() Upkeep {
	u.FileSize, u.SnapshotRetention = cmp.Or(u.FileSize, defaultFileSize), cmp.Or(u.SnapshotRetention, defaultRetention)
	return u
}

func (u Upkeep) properties() map[string]string {
	u = u.withDefaults()
	if u.Compression == "none" {
		u.Compression = "uncompressed"
	}
	return map[string]string{
		fileSizeProperty: fmt.Sprint(u.FileSize), compressionProperty: u.Compression,
		retentionProperty: fmt.Sprint(u.SnapshotRetention.Milliseconds()), retainProperty: fmt.Sprint(u.Retain.Milliseconds()),
	}
}

func (m *metadata) upkeep() Upkeep {
	u := Upkeep{
		FileSize: m.number(fileSizeProperty), Compression: m.Properties[compressionProperty],
		SnapshotRetention: time.Duration(m.number(retentionProperty)) * time.Millisecond, Retain: time.Duration(m.number(retainProperty)) * time.Millisecond,
	}
	if u.Compression == "uncompressed" {
		u.Compression = "none"
	}
	return u.withDefaults()
}

// Keeper is who does a table's upkeep.
type Keeper struct {
	// Fence fails once the keeper has been replaced. It is asked before each change.
	Fence func(context.Context) error
	// Hold runs a rewrite once there is so much memory for it.
	Hold func(ctx context.Context, memory int64, work func(context.Context) error) error
}

// pass is one round of upkeep.
type pass struct {
	*Table
	Upkeep
	Keeper
	now time.Time
}

// Tend does the upkeep that is due: it removes data past Retain, rewrites small files,
// expires snapshots and deletes what only those needed. It holds Append up for no
// longer than its own commits take. more says that it has left work for another call.
func (t *Table) Tend(ctx context.Context, u Upkeep, k Keeper, now time.Time) (more bool, err error) {
	m, err := t.reload(ctx)
	if !m.hasCommits() {
		return false, err
	}
	p := &pass{t, u.withDefaults(), k, now}
	if !m.has(u.properties()) {
		if err := p.change(ctx, func(*metadata) *change { return &change{properties: u.properties()} }); err != nil {
			return false, err
		}
	}
	removeErr := p.removeOld(ctx)
	done, compactErr := p.compact(ctx, false)
	// One that fails, on a damaged file for instance, does not hold the others up.
	errs := []error{removeErr, compactErr, p.expire(ctx)}
	for i, err := range errs {
		if errors.Is(err, errConflict) {
			errs[i], done.more = nil, true
		}
	}
	return done.more, errors.Join(errs...)
}

// Compacted says what a compaction has done.
type Compacted struct {
	// Rewritten files became Written ones, and the table then had Files.
	Rewritten int   `json:"rewritten"`
	Written   int   `json:"written"`
	Files     int64 `json:"files"`

	more bool
}

// Compact rewrites all the small files that can be joined, and then expires snapshots,
// by the settings that the table has. It is safe beside a running pipeline.
func (t *Table) Compact(ctx context.Context, k Keeper, now time.Time) (total Compacted, err error) {
	m, err := t.reload(ctx)
	if err != nil {
		return total, err
	} else if !m.hasCommits() {
		lost := t.dropped()
		return total, &Error{t.name + " has no snapshot of Millrace's: its first is still to come, or it was dropped or replaced", "in that case, " + lost.Remedy}
	}
	p := &pass{t, m.upkeep(), k, now}
	for conflicts := 0; ; {
		done, err := p.compact(ctx, true)
		total.Rewritten, total.Written = total.Rewritten+done.Rewritten, total.Written+done.Written
		if err == nil && !done.more {
			err = p.expire(ctx)
		}
		if errors.Is(err, errConflict) && conflicts < commitTries {
			conflicts, done.more, err = conflicts+1, true, nil
		}
		if err != nil {
			return total, err
		}
		if _, err = t.reload(ctx); err != nil {
			return total, err
		}
		if !done.more {
			total.Files = t.Status().Files
			return total, nil
		}
	}
}

// hasCommits reports whether there is a table, with something for upkeep to work on.
func (m *metadata) hasCommits() bool {
	return m != nil && m.number(commitsProperty) > 0 && m.snapshot(m.currentID()) != nil
}

// latest returns the head as it was last seen.
func (p *pass) latest(ctx context.Context) (*metadata, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tended(ctx)
}

// tended is current, for a pass that began on a table with commits.
func (p *pass) tended(ctx context.Context) (*metadata, error) {
	m, err := p.current(ctx)
	if err == nil && !m.hasCommits() {
		err = errConflict
	}
	return m, err
}

// change commits what decide makes of the head, unless that is nil.
func (p *pass) change(ctx context.Context, decide func(*metadata) *change) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	m, err := p.tended(ctx)
	if err != nil {
		return err
	}
	c := decide(m)
	if c == nil {
		return nil
	}
	if err := p.Fence(ctx); err != nil {
		return err
	}
	return p.commit(ctx, m, *c)
}

// each calls do for 0 to n-1, so many at a time, until one fails.
func each(ctx context.Context, n, atOnce int, do func(ctx context.Context, i int) error) error {
	g, running := errgroup.WithContext(ctx)
	g.SetLimit(atOnce)
	for i := 0; i < n && running.Err() == nil; i++ {
		g.Go(func() error { return do(running, i) })
	}
	return cmp.Or(g.Wait(), ctx.Err())
}
