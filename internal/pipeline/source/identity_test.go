package source_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/testkit/controltest"
)

// Each server of a cluster has its own time for a stream's restore, so a new leader gives another.
func TestASourceIsKnownUnderAnotherCreationTime(t *testing.T) {
	t.Parallel()
	s := newTimedStream(t)
	s.add("s.a")
	s.add("s.a")
	p := controltest.Create(t, s.js, bounded("", ""))
	origin := p.Source.Origin
	origin.Created = origin.Created.Add(-time.Millisecond)
	look := func() error {
		_, err := source.New(s.js, origin, &p.Spec, p.Layout, p).Last(t.Context())
		return err
	}
	s.must(look())

	// A stage's mark does as well, once the first has expired.
	s.add("s.a")
	mark, err := p.Source.MarkAt(t.Context(), 3)
	s.must(err)
	s.must(s.Purge(t.Context(), jetstream.WithPurgeSequence(3)))
	_, err = source.New(s.js, origin, &p.Spec, p.Layout, traced{p, source.Trace{Through: 3, Stamp: source.Stamp{Created: origin.Created, Mark: mark}}}).Last(t.Context())
	s.must(err)

	s.must(s.js.DeleteStream(t.Context(), "S"))
	s.Stream, err = s.js.CreateStream(t.Context(), s.CachedInfo().Config)
	s.must(err)
	for range 3 {
		s.add("s.a")
	}
	if _, remade := errors.AsType[*source.RemadeError](look()); !remade {
		t.Errorf("a namesake gave %v", look())
	}
}

// traced is a pipeline whose one stage has left a given trace.
type traced struct {
	*control.Pipeline
	trace source.Trace
}

func (p traced) Traces(context.Context) ([]source.Trace, bool, error) {
	return []source.Trace{p.trace}, false, nil
}
