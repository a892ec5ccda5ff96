package worker

import (
	"context"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/partition"
)

// ownerPatience is how long a worker waits for a group's owner before it looks a key up itself.
const ownerPatience = 500 * time.Millisecond

// parseKey returns a key as it is stored, and its group. Its error is a *spec.Error.
func parseKey(text string, scheme partition.Scheme) (key string, group int, err error) {
	if len(text) > keying.MaxKeySize || !utf8.ValidString(text) {
		return "", 0, spec.Errorf("a key is UTF-8 text of at most %d bytes", keying.MaxKeySize)
	}
	if key, group, err = keying.Parse(text, scheme); err != nil {
		return "", 0, &spec.Error{Err: err}
	}
	return key, group, nil
}

// route passes a look-up to the owner of the key's group, so that each group has a view on one worker
// only. That is all that the assignment decides here: any worker's answer is right.
func (d *desk) route(ctx context.Context, key []byte) ([]byte, error) {
	vs, err := d.current()
	if err != nil {
		return nil, err
	}
	_, group, err := parseKey(string(key), vs.p.Spec.Scheme())
	if err != nil {
		return nil, err
	}
	known, _ := d.owners.Load(d.p.ID)
	owners, _ := known.(assignment.Assignment)
	if owner, ok := owners.Owner(group); ok && owner.Name != d.name {
		ctx, cancel := context.WithTimeout(ctx, ownerPatience)
		defer cancel()
		reply, err := d.p.Conn().RequestWithContext(ctx, wire.LookUpSubject(d.p.Spec.Name)+"."+owner.Name, key)
		if err == nil && len(reply.Header) == 0 {
			return reply.Data, nil
		}
	}
	return d.lookUp(ctx, key)
}

func (d *desk) lookUp(ctx context.Context, text []byte) ([]byte, error) {
	vs, err := d.current()
	if err != nil {
		return nil, err
	}
	key, group, err := parseKey(string(text), vs.p.Spec.Scheme())
	if err != nil {
		return nil, err
	}
	entry, found, err := vs.get(ctx, key, group)
	if errors.Is(err, control.ErrSuperseded) {
		return d.lookUp(ctx, text) // the process knows of the new generation by now
	} else if !found {
		entry = engine.Entry{Key: vs.engine.KeyJSON(key), State: json.RawMessage("null")}
	}
	return entry.AppendJSON(nil), err
}

// current returns the views. After a reconnect they start afresh: the server may have come back with less than it had.
func (d *desk) current() (*views, error) {
	state, reconnects := d.p.State(), d.p.Conn().Stats().Reconnects
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.views == nil || d.views.reconnects != reconnects || d.views.p.Generation < state.Generation {
		p := d.p.At(state)
		e, err := d.newEngine(&p.Spec)
		if err != nil {
			return nil, err
		}
		d.views = &views{p: p, shelf: &d.shelf, engine: e, groups: make([]sharedView, p.Spec.KeyGroups), reconnects: reconnects}
	}
	return d.views, nil
}
