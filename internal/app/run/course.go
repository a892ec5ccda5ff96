package run

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/files/finalizer"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// decide says where in its source a pipeline goes on from the target's standing. It
// goes on exactly where it can, and otherwise only from a place that it is told.
func (c *Continuation) decide(ctx context.Context, p *control.Pipeline, inPlace bool, at finalizer.Standing) (course finalizer.Course, err error) {
	if p.Spec.WritesOutputs() { // the files read a new stream of outputs, from its start
		c.origin.Stream, c.origin.First = p.Source.Stream, max(c.origin.First, 1)
		if at.Missing != "" && !c.confirm(describeDoubt(at)) {
			err = fmt.Errorf("%s; put it back, or give --yes to go on without them", describeDoubt(at))
		}
		return finalizer.Course{Start: 1, Origin: c.origin}, err
	}
	var found source.Finding
	// A target of the first release has no origin, and a fingerprint that vouches for the stream's name.
	if c.kept.Source.Stream == p.Source.Stream || c.kept.ID == "" && p.Spec.Stream != "" {
		read := source.Trace{Through: at.Through, Stamp: source.Stamp{Created: c.kept.Source.Created, Mark: at.Mark}}
		if found, err = p.Source.Find(ctx, read); err != nil {
			return course, err
		}
	}
	start, err := c.startOf(p, inPlace, at, found)
	if err != nil {
		return course, err
	}
	if !found.Same || start != at.Through+1 || at.Doubt.Records > 0 {
		course.Start = start
	}
	course.Rereads = course.Start == 0 && found.Whole
	course.Origin = source.Origin{Stream: p.Source.Stream, Created: c.origin.Created, First: start, Held: c.origin.Held, Mark: c.origin.Mark, Stop: c.origin.Stop}
	if course.Start == 0 {
		course.Origin.Held = c.kept.Source.Held // or what has been deleted since then would pass for holes from before
	}
	if inPlace {
		course.Origin.First = min(start, p.Source.First)
		err = checkKeyed(ctx, p, found, start)
	}
	return course, err
}

func (c *Continuation) startOf(p *control.Pipeline, inPlace bool, at finalizer.Standing, found source.Finding) (uint64, error) {
	own, doubt := p.Spec.OwnsSource(), describeDoubt(at)
	if own && at.Missing != "" && !c.confirm(doubt) {
		return 0, fmt.Errorf("%s; put it back, or give --yes to go on without them", doubt)
	}
	switch next := at.Through + 1; {
	case own && !inPlace:
		return 1, nil
	case c.Start != "" && (!found.Same || doubt != "" || at.AtSeam || c.origin.First == next):
		return c.origin.First, nil
	case c.Start != "":
		return 0, spec.Errorf("it has stream %s up to sequence %d, so --start %s would lose or double records; leave that out", p.Source.Stream, at.Through, c.Start)
	case found.Same && (doubt == "" || own):
		return next, nil
	case found.Same:
		restore := ""
		if at.Missing != "" {
			restore = "put it back, or "
		}
		return 0, spec.Errorf("%s; %sgive --start %d to go on without them, or --start %d to read them again and double the records between them that are in files",
			doubt, restore, next, at.Doubt.From)
	case inPlace && found.Unread > 0 && (own || found.Restored):
		return found.Unread, nil // the backup ended before the position, and all since is new
	case own:
		return 0, spec.Errorf("the stream of pipeline %[1]s has gone back, and the target does not say which of its messages are in files; %[2]s. Run that and `millrace delete %[1]s`, then give this command again", p.Spec.Name, p.Rescue())
	case found.Restored && found.Unread > 0:
		return 0, spec.Errorf("it has stream %s up to sequence %d, but the stream was restored without that message; give --start %d to read only what is younger, which doubles nothing", p.Source.Stream, at.Through, found.Unread)
	}
	return 0, spec.Errorf("it has read up to sequence %d of %s, and the stream %s here is another; say where to go on in it with --start: all, new, a sequence or a time",
		at.Through, cmp.Or(c.kept.Source.Stream, "its source"), p.Source.Stream)
}

func describeDoubt(at finalizer.Standing) string {
	if at.Doubt.Records == 0 {
		return ""
	}
	doubt := fmt.Sprintf("%s among source sequences %d to %d waited for a commit", counted(at.Doubt.Records, "record"), at.Doubt.From, at.Through)
	if at.Missing != "" {
		return doubt + " in temp objects that are missing or damaged, such as " + at.Missing
	}
	return doubt + ", and the manifests do not say which"
}

// checkKeyed refuses to keep a state that has applied messages whose sequences the source now gives to others.
func checkKeyed(ctx context.Context, p *control.Pipeline, found source.Finding, start uint64) error {
	if !p.Spec.HasKeyed() {
		return nil
	}
	progress, err := p.Progress(ctx, control.Keyed)
	if err != nil || progress.Through == 0 {
		return err
	}
	// A stage that has reported since a restore has gone on with the new messages. It halts by itself if it has lost ones.
	if found.Same || !found.Since.IsZero() && progress.Time.After(found.Since) {
		keyed, err := p.Source.Find(ctx, source.Trace{Through: progress.Through, Stamp: progress.Stamp})
		if keyed.Same || err != nil {
			return err
		}
	} else if progress.Through < start && (found.Restored || p.Spec.OwnsSource()) {
		return nil
	}
	return spec.Errorf("the keyed state of pipeline %s has messages up to sequence %d, which its source has lost; %s", p.Spec.Name, progress.Through, p.LossRemedy(ctx, control.Keyed))
}
