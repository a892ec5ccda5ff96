package share

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// firstPatience is how long a store may be silent while others wait for its
	// pipeline's memory. It doubles each time, so that a slow store gets its work done.
	firstPatience = time.Second
	// restFactor keeps a store that takes a probe, but no real work, to a fifth of the time.
	restFactor = 4
	lookEvery  = 100 * time.Millisecond
)

// ErrGaveWay means that work was stopped because its store was silent.
var ErrGaveWay = errors.New("the store is silent, so its work gave way to other pipelines")

// Budget is the memory, in bytes, that a process's pipelines share.
type Budget struct {
	memory *semaphore.Weighted

	mu      sync.Mutex
	waiting int
	tenants map[string]*tenant
}

// tenant is what a Budget remembers of a pipeline, across the runs of its loop.
type tenant struct {
	waiting  int
	patience time.Duration
	// turn ends when the pipeline gives way. The next begins once its store has taken a probe.
	turn    context.Context
	giveWay context.CancelFunc
	probing chan struct{}
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(size int64) *Budget {
	return &Budget{memory: semaphore.NewWeighted(size), tenants: map[string]*tenant{}}
}

// Share is one pipeline's way to a Budget.
type Share struct {
	*Watch
	budget *Budget
	tenant *tenant
	probe  string
}

// Share returns the share of the pipeline that has the given folder for its temp objects.
func (b *Budget) Share(tempPrefix string, watch *Watch) *Share {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tenants[tempPrefix]
	if t == nil {
		t = &tenant{patience: firstPatience, probing: make(chan struct{}, 1)}
		t.turn, t.giveWay = context.WithCancel(context.Background())
		b.tenants[tempPrefix] = t
	}
	return &Share{watch, b, t, tempPrefix + "probe"}
}

// Forget drops what is known of a pipeline that has gone.
func (b *Budget) Forget(tempPrefix string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.tenants, tempPrefix)
}

// Hold runs work with size bytes of the budget, of which it may keep less. If the store
// falls silent while another pipeline waits, the memory goes back at once, work's
// context ends, and the error is ErrGaveWay.
func (s *Share) Hold(ctx context.Context, size int64, work func(ctx context.Context, keep func(size int64)) error) error {
	turn, err := s.awaitTurn(ctx)
	if err != nil {
		return err
	}
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(turn, cancel)()

	s.wait(1)
	err = s.budget.memory.Acquire(working, size)
	if s.wait(-1); err == nil {
		var mu sync.Mutex
		keep := func(less int64) {
			mu.Lock()
			defer mu.Unlock()
			if less < size {
				s.budget.memory.Release(size - less)
				size = less
			}
		}
		defer keep(0)
		go func() {
			s.guard(working, turn)
			if turn.Err() != nil {
				keep(0) // a hung mount does not heed a context
			}
		}()
		err = work(working, keep)
	}
	if err != nil && turn.Err() != nil && ctx.Err() == nil {
		return ErrGaveWay
	}
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if err == nil {
		s.tenant.patience = max(firstPatience, s.tenant.patience-s.tenant.patience/100)
	}
	return err
}

func (s *Share) wait(n int) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.budget.waiting += n
	s.tenant.waiting += n
}

// guard ends the turn if it must be ended before ctx is.
func (s *Share) guard(ctx, turn context.Context) {
	b, t := s.budget, s.tenant
	for tick := time.Tick(lookEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		b.mu.Lock()
		if turn.Err() == nil && b.waiting > t.waiting && s.Silence() > t.patience {
			t.giveWay()
			t.patience *= 2
		}
		b.mu.Unlock()
	}
}

// awaitTurn lets a pipeline that gave way wait for its store without any memory.
func (s *Share) awaitTurn(ctx context.Context) (context.Context, error) {
	b, t := s.budget, s.tenant
	select {
	case t.probing <- struct{}{}:
		defer func() { <-t.probing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b.mu.Lock()
	turn, rest := t.turn, restFactor*(t.patience/2-firstPatience)
	b.mu.Unlock()
	if turn.Err() == nil {
		return turn, nil
	}
	rested := time.After(rest)
	if err := s.Put(ctx, s.probe, strings.NewReader(""), 0); err != nil {
		return nil, fmt.Errorf("probing the store: %w", err)
	}
	_ = s.Delete(ctx, []string{s.probe}) // else it goes with the temp folder
	select {
	case <-rested:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t.turn, t.giveWay = context.WithCancel(context.Background())
	return t.turn, nil
}
