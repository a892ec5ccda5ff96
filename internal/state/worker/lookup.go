package worker

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"
	"unicode/utf8"
	"weak"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/partition"
)

// ownerPatience is how long a worker waits for a group's owner before it looks a key up itself.
const ownerPatience = 500 * time.Millisecond

var errNoKey = spec.Errorf("a key is UTF-8 text of at most %d bytes", keying.MaxKeySize)

// parseKey returns a key as it is stored, and its group. Its error is a *spec.Error.
func parseKey(text string, scheme partition.Scheme) (key string, group int, err error) {
	if len(text) > keying.MaxKeySize || !utf8.ValidString(text) {
		return "", 0, errNoKey
	}
	if key, group, err = keying.Parse(text, scheme); err != nil {
		return "", 0, &spec.Error{Err: err}
	}
	return key, group, nil
}

// A lookUp is a request for a key of a group that this process owns.
type lookUp struct {
	*nats.Msg
	key   string
	group int
	own   *shared
}

// answerOwn answers the look-ups for groups that this process owns, all after one question to the
// leader, and gives the others to the queue's replier.
func (q *queue) answerOwn(ctx context.Context, requests []*nats.Msg) {
	vs, err := q.current()
	var asked []lookUp
	for _, m := range requests {
		if err == nil && !vs.engine.Windowed() {
			if key, group, err := parseKey(string(m.Data), vs.p.Spec.Scheme()); err == nil {
				if own := q.shelf.get(vs.p, group); own != nil {
					asked = append(asked, lookUp{m, key, group, own})
					continue
				}
			}
		}
		q.start(ctx, m, q.reply)
	}
	if len(asked) == 0 {
		return
	}
	err = q.confirm(ctx, vs, asked)
	for _, l := range asked {
		state, ok := l.own.State([]byte(l.key))
		switch {
		case err != nil:
			q.respond(l.Msg, nil, err)
		case !ok || q.confirmed[l.group].own.Value() != l.own:
			q.start(ctx, l.Msg, q.fromView)
		case vs.engine.Migrates(state): // a user's code may take any time
			q.start(ctx, l.Msg, func(context.Context, []byte) ([]byte, error) { return vs.render(l.key, state) })
		default:
			body, err := vs.render(l.key, state)
			q.respond(l.Msg, body, err)
		}
	}
}

// A confirmation says that a group was this process's when the state stream had come to a sequence.
type confirmation struct {
	own     weak.Pointer[shared] // its memory is its loop's to free
	through uint64
}

// confirm brings the confirmations of the requests' groups up to now, and clears those of groups that
// are lost. About one group it asks directly. Otherwise it first asks whether the stream has moved at all.
func (q *queue) confirm(ctx context.Context, vs *views, asked []lookUp) (err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if q.confirmedFor != vs {
		q.confirmedFor, q.confirmed = vs, make([]confirmation, len(vs.groups))
	}
	var last uint64
	doubted := asked[:1]
	if slices.ContainsFunc(asked, func(l lookUp) bool { return l.group != asked[0].group }) {
		if last, err = vs.head.read(ctx, asked[0].own.states); err != nil {
			return err
		}
		doubted = slices.DeleteFunc(slices.Clone(asked), func(l lookUp) bool {
			known := q.confirmed[l.group]
			return known.through >= last && known.own.Value() == l.own
		})
		slices.SortFunc(doubted, func(a, b lookUp) int { return a.group - b.group })
		doubted = slices.CompactFunc(doubted, func(a, b lookUp) bool { return a.group == b.group })
	}
	ask := func(ctx context.Context, i int) error {
		l := doubted[i]
		known := &q.confirmed[l.group]
		first := known.own.Value() != l.own
		switch err := l.own.confirm(ctx, first && vs.reconnects > 0); {
		case errors.Is(err, streams.ErrFenced):
			*known = confirmation{}
		case err != nil:
			return err
		case first:
			*known = confirmation{weak.Make(l.own), last}
			vs.groups[l.group].forget(time.Now())
		default:
			known.through = max(known.through, last)
		}
		return nil
	}
	if len(doubted) == 1 {
		return ask(ctx, 0)
	}
	return eachOf(ctx, len(doubted), ask)
}

func (vs *views) render(key string, state []byte) ([]byte, error) {
	entry, found, err := vs.engine.Entry(key, state)
	return vs.body(key, entry, found), err
}

func (vs *views) body(key string, entry engine.Entry, found bool) []byte {
	if !found {
		entry = engine.Entry{Key: vs.engine.KeyJSON(key), State: json.RawMessage("null")}
	}
	const members = 32
	return entry.AppendJSON(make([]byte, 0, len(entry.Key)+len(entry.State)+members))
}

// route passes a look-up to the owner of the key's group, so that no other worker needs a copy of it.
// That is all that the assignment decides here: any worker's answer is right.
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
	return d.fromView(ctx, key)
}

func (d *desk) fromView(ctx context.Context, text []byte) ([]byte, error) {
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
		return d.fromView(ctx, text) // the process knows of the new generation by now
	}
	return vs.body(key, entry, found), err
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
		d.views = &views{p: p, engine: e, groups: make([]sharedView, p.Spec.KeyGroups), reconnects: reconnects}
	}
	return d.views, nil
}
