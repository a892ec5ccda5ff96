package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/dedupe"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/export"
	"github.com/millrace/millrace/internal/state/shuffle"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/objstore"
)

// File is one object of a directory or a bucket. Close it.
type File struct {
	*target.Target // that holds it
	Name, URL      string
}

// OpenFile opens the place of a path or of s3://bucket/key.
func (h Host) OpenFile(ctx context.Context, url string) (File, error) {
	at, err := target.Parse(url)
	if err != nil {
		return File{}, mistake(err)
	}
	f := File{URL: url}
	if at.Bucket == "" {
		if info, err := os.Stat(at.Path); err == nil && info.IsDir() {
			return f, spec.Errorf("%s is a folder; name a file in it", url)
		}
		at.Path, f.Name = filepath.Split(at.Path)
	} else {
		at.Path, f.Name = path.Split(at.Path)
	}
	if f.Name == "" || url == "-" || strings.HasSuffix(url, "/") {
		return f, spec.Errorf("%s names no file; give a path or s3://bucket/key", url)
	}
	f.Target, err = h.OpenTarget(ctx, at.String())
	return f, err
}

// checkReplaceable refuses to write over anything but an export.
func (f File) checkReplaceable(ctx context.Context) error {
	object, err := f.Open(ctx, f.Name)
	if errors.Is(err, objstore.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer object.Close()
	start, err := io.ReadAll(io.LimitReader(object, int64(len(export.Start))))
	if err == nil && len(start) > 0 && string(start) != export.Start {
		return spec.Errorf("%s exists and is no export; choose another name", f.URL)
	}
	return err
}

// Exported is what an export holds.
type Exported struct {
	Pipeline string `json:"pipeline"`
	File     string `json:"file"`
	Through  uint64 `json:"through"`
	Keys     int64  `json:"keys"`
}

// Export writes the keyed state as of one source sequence. The stages wait there meanwhile. The
// file appears whole or not at all.
func Export(ctx context.Context, p *control.Pipeline, to File) (done Exported, err error) {
	if !p.Spec.HasKeyed() {
		return done, spec.Errorf("pipeline %s has no keyed stage, and so no state", p.Spec.Name)
	}
	if err := to.checkReplaceable(ctx); err != nil {
		return done, err
	}
	hint := time.AfterFunc(hintAfter, func() {
		zerolog.Ctx(ctx).Info().Msgf("waiting for the workers to reach one sequence; `millrace status %s` shows what holds them up", p.Spec.Name)
	})
	defer hint.Stop()
	if err := place(ctx, p); err != nil { // one that an earlier command left
		return done, err
	}
	hold, err := p.Hold(ctx)
	if err != nil {
		return done, err
	}
	defer hold.Release(ctx)
	p, done = hold.Pipeline, Exported{Pipeline: p.Spec.Name, File: to.URL}
	if err := place(ctx, p); err != nil {
		return done, err
	}
	if done.Through, err = hold.Await(ctx); err != nil {
		return done, err
	}
	hint.Stop()
	body, out := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeExport(ctx, hold, out, &done)
		written <- err
		out.CloseWithError(err)
	}()
	err = to.Put(ctx, to.Name, body, -1)
	body.CloseWithError(err)
	if failure := <-written; failure != nil {
		return done, failure
	} else if err != nil {
		return done, fmt.Errorf("writing %s: %w", to.URL, err)
	}
	if progress, err := p.Progress(ctx, control.Keyed); err == nil && p.State().Pending(control.Keyed, progress) > 0 {
		warn(ctx, []string{fmt.Sprintf("dead letters are not in an export; `millrace dead-letters %s --pending` prints those that stay behind", p.Spec.Name)})
	}
	return done, nil
}

func writeExport(ctx context.Context, hold *control.Hold, out io.Writer, done *Exported) (err error) {
	p := hold.Pipeline
	state := p.State()
	h := export.Header{Time: time.Now().UTC(), Stream: p.Source.Stream, Through: done.Through, Created: p.Source.Created, Spec: state.Spec, Since: state.Since}
	if !p.Spec.OwnsSource() {
		h.Mark, _ = p.Source.MarkAt(ctx, done.Through) // state can outlive its source
	}
	w, err := export.NewWriter(out, h)
	if err != nil {
		return err
	}
	var batch []byte
	summary := engine.NewSummary()
	err = worker.EachGroup(ctx, p, func(g *engine.Group) error {
		summary.Add(g)
		if batch = g.AppendKeys(batch[:0]); len(batch) == 0 {
			return nil
		}
		return w.Add(export.Keys, batch)
	})
	if done.Keys = summary.Keys; err == nil {
		err = w.Add(export.Totals, summary.Append(nil))
	}
	if err != nil {
		return err
	}
	// After the groups, so that its watermark is behind none of theirs.
	carried, err := shuffle.Carry(ctx, p)
	if err != nil {
		return err
	}
	totals, _ := json.Marshal(carried) // numbers
	if err = w.Add(export.Shuffle, totals); err == nil && p.Spec.Dedupe != "" {
		err = dedupe.Carry(ctx, p, func(piece []byte) error { return w.Add(export.Seen, piece) })
	}
	if err != nil {
		return err
	}
	if _, err := hold.Confirm(ctx); err != nil {
		return err
	}
	return w.Close()
}
