// Package faults makes chosen operations on an object store and on NATS go wrong,
// for tests. The wrappers of one Injector share one counter, so a test can run a
// pipeline once to learn Count, then again for each N with At(N, mode).
//
// A wrapper never invents or alters data: it only withholds or delays requests and
// replies, as a network can, and reports that as an error.
package faults

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// ErrInjected is what a caller gets from an operation that was made to fail.
var ErrInjected = errors.New("injected fault")

// Mode is what happens to an operation.
type Mode int

const (
	// Pass leaves the operation alone.
	Pass Mode = iota
	// FailBefore fails the operation before it lands.
	FailBefore
	// LoseReply lets the operation land, and tells the caller that it failed.
	LoseReply
	// LandLate tells the caller that the operation failed, and lets it land once
	// LateBy more have begun, or at Flush.
	LandLate
)

// LateBy is how many operations overtake a late one, unless SetLateBy says otherwise.
const LateBy = 3

// Modes returns every way to fail.
func Modes() []Mode { return []Mode{FailBefore, LoseReply, LandLate} }

func (m Mode) String() string {
	return [...]string{"pass", "fail-before", "lose-reply", "land-late"}[m]
}

// Kind is a sort of operation.
type Kind string

// The methods of a store, and a message sent to NATS.
const (
	Put     Kind = "put"
	Create  Kind = "create"
	Open    Kind = "open"
	Stat    Kind = "stat"
	List    Kind = "list"
	Copy    Kind = "copy"
	Delete  Kind = "delete"
	Sweep   Kind = "sweep"
	Publish Kind = "publish"
)

// Op is an operation that is about to begin.
type Op struct {
	N    int // from 1
	Kind Kind
	Key  string // key, prefix or subject; for a copy, where it goes
}

func (o Op) String() string { return fmt.Sprintf("operation %d (%s %s)", o.N, o.Kind, o.Key) }

// Match chooses operations.
type Match func(Op) bool

// On matches the operations of a kind whose key or subject contains part.
func On(kind Kind, part string) Match {
	return func(op Op) bool { return op.Kind == kind && strings.Contains(op.Key, part) }
}

// Injector counts operations and decides their fate. It is safe for concurrent use.
type Injector struct {
	mu     sync.Mutex
	count  int
	lateBy int
	hooks  []*hook
	fired  []Op
	late   []lateOp

	landing sync.RWMutex // read-locked while late operations land, so that Flush can wait
}

type hook struct{ decide func(Op) Mode }

type lateOp struct {
	due  int
	land func()
}

// New returns an Injector that fails nothing yet.
func New() *Injector { return &Injector{lateBy: LateBy} }

// SetLateBy sets how many operations overtake a late one.
func (in *Injector) SetLateBy(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lateBy = n
}

// Count returns how many operations have begun.
func (in *Injector) Count() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count
}

// Fired returns the operations that were made to fail.
func (in *Injector) Fired() []Op {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.fired)
}

// Hook calls decide before every operation, until remove is called. It runs on the
// operation's goroutine and may block. The first hook not to say Pass decides.
func (in *Injector) Hook(decide func(Op) Mode) (remove func()) {
	h := &hook{decide}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.hooks = append(in.hooks, h)
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.hooks = slices.DeleteFunc(in.hooks, func(other *hook) bool { return other == h })
	}
}

// At fails operation n.
func (in *Injector) At(n int, mode Mode) {
	in.Fail(func(op Op) bool { return op.N == n }, mode)
}

// Fail fails every matching operation, until stop is called.
func (in *Injector) Fail(match Match, mode Mode) (stop func()) {
	return in.Hook(func(op Op) Mode {
		if match(op) {
			return mode
		}
		return Pass
	})
}

// FailOnce fails the first matching operation.
func (in *Injector) FailOnce(match Match, mode Mode) { in.Fail(first(match), mode) }

// Block holds the first matching operation before it lands, as if its process had
// been paused: even the end of its context does not wake it. reached is closed when
// it is held. release lets it go, and may be called more than once.
func (in *Injector) Block(match Match) (reached <-chan struct{}, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	match = first(match)
	in.Hook(func(op Op) Mode {
		if match(op) {
			close(held)
			<-released
		}
		return Pass
	})
	return held, sync.OnceFunc(func() { close(released) })
}

func first(match Match) Match {
	var once sync.Once
	return func(op Op) (is bool) {
		if match(op) {
			once.Do(func() { is = true })
		}
		return is
	}
}

// Flush lands every late operation and waits for it. Call it before looking at the outcome.
func (in *Injector) Flush() {
	in.landing.Lock()
	defer in.landing.Unlock()
	in.mu.Lock()
	late := in.late
	in.late = nil
	in.mu.Unlock()
	for _, op := range late {
		op.land()
	}
}

// begin counts an operation, lands those that it has overtaken, and decides its fate.
func (in *Injector) begin(kind Kind, key string) (Op, Mode) {
	in.landing.RLock()
	in.mu.Lock()
	in.count++
	op := Op{N: in.count, Kind: kind, Key: key}
	hooks := slices.Clone(in.hooks)
	var due []lateOp
	for len(in.late) > 0 && in.late[0].due < op.N {
		due, in.late = append(due, in.late[0]), in.late[1:]
	}
	in.mu.Unlock()
	for _, late := range due {
		late.land()
	}
	in.landing.RUnlock()

	for _, h := range hooks {
		if mode := h.decide(op); mode != Pass {
			in.mu.Lock()
			in.fired = append(in.fired, op)
			in.mu.Unlock()
			return op, mode
		}
	}
	return op, Pass
}

func (in *Injector) postpone(land func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.late = append(in.late, lateOp{due: in.count + in.lateBy, land: land})
}
