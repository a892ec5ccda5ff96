package handler

import (
	"context"
	"sync"
	"time"
)

// A Limit bounds a call. Its context is made only for a handler that asks, so the others pay nothing.
type Limit struct {
	Parent  context.Context // nil for no limit
	Timeout time.Duration

	once   sync.Once
	ctx    context.Context
	cancel context.CancelFunc
}

// Context returns the call's context.
func (l *Limit) Context() context.Context {
	if l.Parent == nil {
		return context.Background()
	}
	l.once.Do(func() { l.ctx, l.cancel = context.WithTimeout(l.Parent, l.Timeout) })
	return l.ctx
}

// End ends the context of a call that has returned. It reports whether that had ended already, in
// which case the call's result says nothing of its event.
func (l *Limit) End() (cutShort bool) {
	if l.ctx == nil {
		return false
	}
	defer l.cancel()
	return l.ctx.Err() != nil
}
