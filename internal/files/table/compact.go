package table

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
)

const (
	// joinAt is the number of small files from which a partition that is being written is compacted.
	joinAt = 8
	// coldAfter is the number of snapshots with no new file after which a partition is tidied up.
	coldAfter = 64
	// tinyFile is the size under which rewriting a file again and again costs nothing.
	tinyFile = 256 << 10
	// retainSteps is the number of parts of Retain that are never joined, so that data goes on time.
	retainSteps = 10

	// One snapshot rewrites no more than this, so that a conflict wastes little.
	mostRewrittenFiles, mostRewrittenBytes = 4096, 1 << 30

	joinsAtOnce = 8
	// inMemory is the size up to which a part is read whole.
	inMemory = 4 << 20
	// JoinMemory is the most that one join holds: a part's blocks, a row group and an upload's parts.
	JoinMemory = 96 << 20
)

// job is the making of one file out of several.
type job struct {
	from  []*file
	made  commit.Entry
	stats format.Stats
}

func sizeOf(files []*file) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

// compact rewrites small files in one snapshot: all that can be, or those that are worth it.
func (p *pass) compact(ctx context.Context, all bool) (done Compacted, err error) {
	m, err := p.latest(ctx)
	if err != nil {
		return done, err
	}
	v, err := p.look(ctx, m)
	if err != nil {
		return done, err
	}
	jobs, more, err := p.plan(ctx, m, v, all)
	if len(jobs) == 0 {
		return done, err
	}
	r := newRewrite(m)
	for i, j := range jobs {
		latest := slices.MaxFunc(j.from, func(a, b *file) int { return a.window.Compare(b.window) })
		name := "compacted-"
		if !latest.window.IsZero() {
			name += latest.window.Format(windowLayout) + "-"
		}
		j.made.Name = path.Join(path.Dir(latest.Name), fmt.Sprintf("%s%s-%d%s", name, r.id, i, naming.TableSuffix))
		r.Added = append(r.Added, j.made)
	}
	if err := p.begin(ctx, m, r); err != nil {
		return done, err
	}
	err = each(ctx, len(jobs), joinsAtOnce, func(ctx context.Context, i int) error {
		return p.Hold(ctx, min(JoinMemory, inMemory+8*sizeOf(jobs[i].from)), func(ctx context.Context) error { return p.join(ctx, jobs[i]) })
	})
	var from []*file
	for i, j := range jobs {
		r.Added[i], from = j.made, append(from, j.from...)
	}
	if err != nil {
		return done, p.abandon(ctx, r, err)
	}
	if err := p.replace(ctx, r, from, jobs); err != nil {
		return done, err
	}
	return Compacted{Rewritten: len(from), Written: len(jobs), more: more}, nil
}

// plan joins only files of one partition and one schema.
func (p *pass) plan(ctx context.Context, m *metadata, v *view, all bool) (jobs []*job, more bool, err error) {
	places := map[string][]*file{}
	for _, f := range v.files {
		if p.small(f) && f.sequence > v.deletes {
			place := f.place
			if p.Retain > 0 {
				place += fmt.Sprint(" ", f.window.Truncate(p.Retain/retainSteps).Unix())
			}
			places[place] = append(places[place], f)
		}
	}
	maps.DeleteFunc(p.shapes, func(name, _ string) bool { return v.in[name] == "" })
	files, size := 0, int64(0)
	for _, place := range slices.Sorted(maps.Keys(places)) {
		if len(p.worthJoining(m, places[place], all)) == 0 {
			continue
		}
		alike, err := p.byShape(ctx, places[place])
		if err != nil {
			return nil, false, err
		}
		for _, group := range alike {
			for _, from := range pack(p.worthJoining(m, group, all), p.FileSize) {
				if files >= mostRewrittenFiles || size >= mostRewrittenBytes {
					return jobs, true, nil
				}
				jobs, files, size = append(jobs, &job{from: from}), files+len(from), size+sizeOf(from)
				more = more || len(from) == mostRewrittenFiles
			}
		}
	}
	return jobs, more, nil
}

// worthJoining leaves a file out while it would be most of the result, so that a
// record is rewritten only a few times on its way to a full file.
func (p *pass) worthJoining(m *metadata, files []*file, all bool) []*file {
	least, part := joinAt, 0.5
	newest := slices.MaxFunc(files, func(a, b *file) int { return cmp.Compare(a.sequence, b.sequence) })
	switch {
	case all:
		least, part = 2, 1
	case m.LastSequence-newest.sequence >= coldAfter:
		least, part = 2, 0.9
	case sizeOf(files) >= p.FileSize:
		least = 2
	}
	files = slices.SortedFunc(slices.Values(files), func(a, b *file) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.Name, b.Name)) })
	for size := sizeOf(files); len(files) >= least; {
		largest := files[len(files)-1].Size
		if largest <= tinyFile || float64(largest) <= part*float64(size) {
			return files
		}
		files, size = files[:len(files)-1], size-largest
	}
	return nil
}

// pack fills files in the order of time, which keeps their bounds narrow.
func pack(files []*file, limit int64) (packs [][]*file) {
	slices.SortFunc(files, func(a, b *file) int {
		return cmp.Or(a.window.Compare(b.window), cmp.Compare(a.sequence, b.sequence), cmp.Compare(a.Name, b.Name))
	})
	for len(files) > 0 {
		n, size := 1, files[0].Size
		for ; n < min(len(files), mostRewrittenFiles) && size+files[n].Size <= limit; n++ {
			size += files[n].Size
		}
		if n > 1 {
			packs = append(packs, files[:n])
		}
		files = files[n:]
	}
	return packs
}

// byShape groups files by the schema in their footers.
func (p *pass) byShape(ctx context.Context, files []*file) ([][]*file, error) {
	shapes := make([]string, len(files))
	err := each(ctx, len(files), readsAtOnce, func(ctx context.Context, i int) error {
		if shapes[i] = p.shapes[files[i].Name]; shapes[i] != "" {
			return nil
		}
		object, err := p.store.Open(ctx, files[i].Name)
		if err != nil {
			return err
		}
		defer object.Close()
		opened, err := parquet.OpenFile(object, files[i].Size, parquet.SkipBloomFilters(true), parquet.SkipPageIndex(true))
		if err != nil {
			return fmt.Errorf("reading the footer of %s: %w", files[i].Name, err)
		}
		shapes[i] = commit.Checksum([]byte(opened.Schema().String()))[:16]
		return nil
	})
	groups := map[string][]*file{}
	for i, f := range files {
		p.shapes[f.Name], groups[shapes[i]] = shapes[i], append(groups[shapes[i]], f)
	}
	return slices.Collect(maps.Values(groups)), err
}

// join writes a job's file. It notes the checksum of each part as it was read, by
// which verify can still tell that a damaged one went in.
func (p *pass) join(ctx context.Context, j *job) error {
	joins, err := format.New(format.Config{Format: format.Parquet, Compression: p.Compression, Table: true})
	if err != nil {
		return err
	}
	parts := func(yield func(format.Part, error) bool) {
		for _, f := range j.from {
			more := false
			if err := p.readPart(ctx, f, func(part format.Part) { more = yield(part, nil) }); err != nil {
				yield(format.Part{}, err)
			}
			if !more {
				return
			}
		}
	}
	r, w := io.Pipe()
	sum, size, written := sha256.New(), new(counter), make(chan error, 1)
	go func() {
		err := joins.Join(io.MultiWriter(sum, size, w), parts)
		w.CloseWithError(err)
		written <- err
	}()
	err = p.store.Put(ctx, j.made.Name, r, -1)
	r.CloseWithError(err)
	if err := cmp.Or(<-written, err); err != nil {
		return fmt.Errorf("making %s: %w", j.made.Name, err)
	}
	j.made.Size, j.made.SHA256, j.made.Records = int64(*size), hex.EncodeToString(sum.Sum(nil)), 0
	for _, f := range j.from {
		j.made.Records += f.Records
	}
	j.stats, err = p.readStats(ctx, j.made)
	return err
}

func (p *pass) readPart(ctx context.Context, f *file, use func(format.Part)) error {
	object, err := p.store.Open(ctx, f.Name)
	if err != nil {
		return err
	}
	defer object.Close()
	var held bytes.Buffer
	sum := sha256.New()
	var to io.Writer = sum
	if f.Size <= inMemory {
		held.Grow(int(f.Size))
		to = io.MultiWriter(sum, &held)
	}
	if n, err := io.Copy(to, io.LimitReader(object, f.Size+1)); err != nil {
		return err
	} else if n != f.Size {
		return fmt.Errorf("%s does not have the %d bytes that the table says", f.Name, f.Size)
	}
	part := format.Part{ReaderAt: object, Size: f.Size}
	if f.SHA256 = hex.EncodeToString(sum.Sum(nil)); f.Size <= inMemory {
		part.ReaderAt = bytes.NewReader(held.Bytes())
	}
	use(part)
	return nil
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
