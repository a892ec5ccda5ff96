package ingest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/ingest/input"
)

const (
	pumpChunk = 64 << 10
	// firstWait is how long Open waits for a live input to show what it holds.
	firstWait = time.Second
	// gatherWait is how long it then waits for more.
	gatherWait = 100 * time.Millisecond
	// flushWait is how long a live record may wait for others to share its pack.
	flushWait = 10 * time.Millisecond
)

// errNotYet ends what a live input has given so far.
var errNotYet = errors.New("no more input yet")

// pump reads a pipe in the background, since a blocked read can be neither
// cancelled nor timed.
type pump struct {
	chunks chan []byte
	err    error // set before chunks is closed
	stop   func()
	held   []byte // taken from chunks, and not read yet
	ended  bool   // chunks was found closed
}

func newPump(src io.Reader) *pump {
	stopped := make(chan struct{})
	p := &pump{chunks: make(chan []byte, 4), stop: sync.OnceFunc(func() { close(stopped) })}
	go func() {
		defer close(p.chunks)
		for buf := make([]byte, pumpChunk); p.err == nil; {
			var n int
			n, p.err = src.Read(buf)
			select {
			case p.chunks <- bytes.Clone(buf[:n]):
			case <-stopped:
				p.err = io.ErrClosedPipe
			}
		}
	}()
	return p
}

// take adds one chunk to what is held. It reports false if none came before
// the time-out, the end of the input or that of ctx.
func (p *pump) take(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case chunk, ok := <-p.chunks:
		p.held, p.ended = append(p.held, chunk...), !ok
		return ok
	case <-timeout:
	case <-ctx.Done():
	}
	return false
}

// gather waits briefly for the start of the input.
func (p *pump) gather(ctx context.Context) {
	if !p.take(ctx, time.After(firstWait)) {
		return
	}
	for timeout := time.After(gatherWait); len(p.held) < input.HeadBytes && p.take(ctx, timeout); {
		continue
	}
}

// gathered reads what gather found, and leaves it in place.
func (p *pump) gathered() io.Reader {
	end := errNotYet
	if p.ended {
		end = p.err
	}
	return io.MultiReader(bytes.NewReader(p.held), readFunc(func([]byte) (int, error) { return 0, end }))
}

// reader consumes the input. It calls flush, if there is one, when it has to
// wait for more and flushWait has passed since the last call.
func (p *pump) reader(ctx context.Context, flush func()) io.Reader {
	var due <-chan time.Time
	return readFunc(func(b []byte) (int, error) {
		for len(p.held) == 0 {
			switch {
			case p.ended:
				return 0, p.err
			case ctx.Err() != nil:
				// What has left the pipe would be lost, so it is handed out first.
				if p.stop(); len(p.chunks) == 0 {
					return 0, ctx.Err()
				}
				p.take(context.WithoutCancel(ctx), nil)
			case !p.take(ctx, due) && due != nil:
				due = nil
				flush()
			}
		}
		if due == nil && flush != nil {
			due = time.After(flushWait)
		}
		n := copy(b, p.held)
		p.held = p.held[n:]
		return n, nil
	})
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(b []byte) (int, error) { return f(b) }
