package control

import (
	"context"
	"fmt"
)

// cell is one pipeline's stored state. It never shows or changes a namesake's.
type cell struct {
	registry  *Registry
	name, id  string
	ofOutputs bool // it shows the state as a files stage that reads the outputs needs it
}

// State returns the latest state that this process knows, at no cost.
func (c *cell) State() State {
	c.registry.mu.Lock()
	defer c.registry.mu.Unlock()
	if state := c.registry.known[c.name].state; state.ID == c.id || state.unreadable != nil {
		return c.seen(state)
	}
	return State{Phase: Deleted}
}

// Changed returns a channel that is closed when State next changes. Take it
// before reading State, or a change between the two is missed.
func (c *cell) Changed() <-chan struct{} {
	c.registry.mu.Lock()
	defer c.registry.mu.Unlock()
	return c.registry.known[c.name].changed
}

// Refresh reads the state from the leader. A deleted pipeline's is Gone.
func (c *cell) Refresh(ctx context.Context) (State, error) {
	state, err := c.registry.change(ctx, c.name, func(*State) error { return nil })
	if state.ID != c.id {
		state = State{Phase: Deleted}
	}
	return c.seen(state), err
}

// change edits this pipeline's state, and never a namesake's.
func (c *cell) change(ctx context.Context, edit func(*State) error) error {
	_, err := c.registry.change(ctx, c.name, func(s *State) error {
		if s.ID != c.id || s.Gone() {
			return fmt.Errorf("%w: %s was deleted", ErrNotFound, c.name)
		}
		return edit(s)
	})
	return err
}

// EndsAt returns the source's last sequence, once that is final.
func (c *cell) EndsAt() (last uint64, ended bool) {
	state := c.State()
	return state.Last, state.Ended()
}
