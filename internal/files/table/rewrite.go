package table

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/objstore"
)

const (
	// rewritesDir has the record of each rewrite, for good.
	rewritesDir = ownDir + "rewrites/"
	// unsweptDir has a note of each from before its first file until its garbage is deleted.
	unsweptDir = ownDir + "unswept/"
)

// rewrite is a snapshot that takes files out of the table. Whether it was committed is
// the table's to say: the record only names the files whose fate is then to be looked at.
//
// Its key is created once, by the one who commits or by a sweep that finds only the
// note. So an unfinished rewrite is fenced before its files are deleted.
type rewrite struct {
	V int `json:"v"`
	// Sequence is the only sequence number at which it can be committed. With 0 it never is.
	Sequence int64 `json:"sequence"`
	// Since is the least sequence number among the removed files.
	Since   int64          `json:"since,omitempty"`
	Removed []commit.Entry `json:"removed,omitempty"`
	Added   []commit.Entry `json:"added,omitempty"`

	id string // starts with the sequence number at which it was begun
}

func newRewrite(m *metadata) *rewrite {
	return &rewrite{V: version, id: fmt.Sprintf("%010d-%s", m.LastSequence, strings.ToLower(rand.Text()[:10]))}
}

func (m *metadata) unsweptDir() string { return unsweptDir + m.UUID + "/" }

// eachRewrite visits the records, or the notes, in a folder.
func eachRewrite(ctx context.Context, store objstore.Store, folder string, visit func(rewrite)) error {
	keys, err := listKeys(ctx, store, folder)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(keys, readsAtOnce) {
		records := make([]rewrite, len(some))
		err := each(ctx, len(some), readsAtOnce, func(ctx context.Context, i int) error {
			if err := read(ctx, store, some[i], &records[i], &records[i].V); !errors.Is(err, objstore.ErrNotFound) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, r := range records {
			visit(r)
		}
	}
	return nil
}

func (p *pass) begin(ctx context.Context, m *metadata, r *rewrite) error {
	if err := p.Fence(ctx); err != nil {
		return err
	}
	return p.store.Create(ctx, m.unsweptDir()+r.id, marshal(r))
}

// abandon deletes the files of a rewrite for which no commit was sent. Its note stays,
// in case a write of one is still to land.
func (p *pass) abandon(ctx context.Context, r *rewrite, cause error) error {
	return errors.Join(cause, p.store.Delete(ctx, names(r.Added)))
}

func names(entries []commit.Entry) (names []string) {
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

// removeOld takes the files out whose windows are past Retain.
func (p *pass) removeOld(ctx context.Context) error {
	for p.Retain > 0 {
		m, err := p.latest(ctx)
		if err != nil {
			return err
		}
		v, err := p.look(ctx, m)
		if err != nil {
			return err
		}
		old := slices.DeleteFunc(v.files, func(f *file) bool { return !p.past(m, f.window) })
		if len(old) == 0 {
			break
		}
		r := newRewrite(m)
		if err := p.begin(ctx, m, r); err != nil {
			return err
		}
		if err := p.replace(ctx, r, old[:min(len(old), mostRewrittenFiles)], nil); err != nil {
			return err
		}
	}
	return nil
}

// replace commits the jobs' files in the place of others. It has one try, at the
// recorded sequence number.
func (p *pass) replace(ctx context.Context, r *rewrite, from []*file, jobs []*job) error {
	// The manifests that came meanwhile are read before Append is held up.
	m, err := p.reload(ctx)
	if m.hasCommits() {
		_, err = p.look(ctx, m)
	}
	if err != nil {
		return p.abandon(ctx, r, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.draftRewrite(ctx, r, from, jobs)
	if err == nil {
		err = p.Fence(ctx)
	}
	if err == nil {
		if err = p.store.Create(ctx, rewritesDir+r.id, marshal(r)); errors.Is(err, objstore.ErrExists) {
			err = errConflict
		}
	}
	if err != nil {
		return p.abandon(ctx, r, err)
	}
	properties := map[string]string{}
	if len(jobs) == 0 {
		removed := s.base.number(removedProperty)
		for _, f := range from {
			removed += f.Records
		}
		properties[removedProperty] = fmt.Sprint(removed)
	}
	return s.commit(ctx, properties)
}

// draftRewrite returns errConflict if another engine has taken one of the files out, or
// may have deleted rows from one that is rewritten.
func (p *pass) draftRewrite(ctx context.Context, r *rewrite, from []*file, jobs []*job) (*draft, error) {
	m, err := p.tended(ctx)
	if err != nil {
		return nil, err
	}
	v, err := p.look(ctx, m)
	if err != nil {
		return nil, err
	}
	s := p.newSnapshot(m, "replace")
	if len(jobs) == 0 {
		s.Summary["operation"] = "delete"
	}
	s.removed, s.touched = map[string]bool{}, map[string]bool{}
	r.Sequence, r.Since = s.Sequence, math.MaxInt64
	for _, f := range from {
		if v.in[f.Name] == "" || len(jobs) > 0 && f.sequence <= v.deletes {
			return nil, errConflict
		}
		s.removed[f.Name], s.touched[v.in[f.Name]] = false, true
		r.Removed, r.Since = append(r.Removed, f.Entry), min(r.Since, f.sequence)
	}
	for _, j := range jobs {
		if err := s.add(j.made, j.stats, j.from[0].spec, j.from[0].partition); err != nil {
			return nil, err
		}
	}
	return s, nil
}
