package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	// Of each subject, requestsAtOnce may be worked on beside its queue, and beyond requestsWaiting they are refused.
	requestsAtOnce, requestsWaiting = 128, 4096
	answerTimeout                   = 5 * time.Second
	// viewKept is how long a group's view outlives its last look-up, at least.
	viewKept = 5 * time.Minute
)

var (
	errBusy     = errors.New("the worker has too many requests; try again")
	errStopping = errors.New("the worker is stopping; try again")
)

// Answer replies to the requests for the pipelines that the worker serves, or for those of them that
// are named, until ctx ends. It needs no running loop, so it covers paused, halted and ended ones.
func (s *Service) Answer(ctx context.Context, registry *control.Registry, only []string) {
	var open sync.WaitGroup
	defer open.Wait()
	desks := map[string]context.CancelFunc{} // by the pipeline's ID
	for ctx.Err() == nil {
		changed, again := registry.Changed(), (<-chan time.Time)(nil)
		pipelines, err := registry.List(ctx)
		if err != nil {
			again = time.After(time.Second) // the loops report the outage
		}
		for id, stop := range desks {
			if err == nil && !slices.ContainsFunc(pipelines, func(p *control.Pipeline) bool { return p.ID == id }) {
				stop()
				delete(desks, id)
			}
		}
		for _, p := range pipelines {
			if desks[p.ID] == nil && s.Serves(&p.Spec) && (len(only) == 0 || slices.Contains(only, p.Spec.Name)) {
				ctx, stop := context.WithCancel(ctx)
				desks[p.ID] = stop
				open.Go(func() { (&desk{Service: s, p: p}).run(ctx) })
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// A desk answers one pipeline's requests.
type desk struct {
	*Service
	p *control.Pipeline

	mu      sync.Mutex
	views   *views
	working sync.WaitGroup
}

// A replier gives the body of a request's reply.
type replier func(ctx context.Context, body []byte) ([]byte, error)

// A queue takes the requests on one of a desk's subjects, in one goroutine.
type queue struct {
	*desk
	reply   replier
	lookUps bool // the requests are
	waiting chan *nats.Msg
	started chan struct{} // holds one for each request that has a goroutine
	places  chan struct{} // and for each of those that is being worked on

	confirmed    []confirmation // by group
	confirmedFor *views
}

func (d *desk) run(ctx context.Context) {
	defer d.owners.Delete(d.p.ID)
	defer func() {
		if !waitWithGrace(&d.working) {
			zerolog.Ctx(ctx).Warn().Msg("the handler's migration of a state has not returned")
		}
	}()
	subject := wire.LookUpSubject(d.p.Spec.Name)
	for subject, q := range map[string]*queue{
		subject: {reply: d.route, lookUps: true}, subject + "." + d.name: {reply: d.fromView, lookUps: true}, fitSubject(d.p): {reply: d.answerFit},
	} {
		q.desk, q.waiting = d, make(chan *nats.Msg, requestsWaiting)
		q.started, q.places = make(chan struct{}, requestsWaiting), make(chan struct{}, requestsAtOnce)
		// NATS gives each request to one member of a queue, and that one alone replies.
		sub, err := d.p.Conn().QueueSubscribe(subject, "workers", q.admit)
		if err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Str("subject", subject).Msg("this worker will answer no request on the subject")
			continue
		}
		d.working.Go(func() { q.run(ctx, sub) })
	}
	for {
		select {
		case now := <-time.After(viewKept):
			if vs, err := d.current(); err == nil {
				for i := range vs.groups {
					vs.groups[i].forget(now.Add(-viewKept))
				}
			}
		case <-ctx.Done():
			return
		}
	}
}

func (q *queue) admit(m *nats.Msg) {
	if q.lookUps && len(m.Data) > keying.MaxKeySize { // at once, so that what waits is small
		q.respond(m, nil, errNoKey)
		return
	}
	select {
	case q.waiting <- m:
	default:
		q.respond(m, nil, errBusy)
	}
}

// run takes all the requests that wait at once, until ctx ends.
func (q *queue) run(ctx context.Context, sub *nats.Subscription) {
	for {
		select {
		case m := <-q.waiting:
			if !q.lookUps {
				q.start(ctx, m, q.reply)
				continue
			}
			requests := []*nats.Msg{m}
			for range len(q.waiting) {
				requests = append(requests, <-q.waiting)
			}
			q.answerOwn(ctx, requests)
		case <-ctx.Done():
			_ = sub.Unsubscribe() // it fails only on a closed connection
			for len(q.waiting) > 0 {
				q.respond(<-q.waiting, nil, errStopping)
			}
			return
		}
	}
}

// start has a request answered by a goroutine of its own. It never waits, so that requests
// for which another worker is slow do not hold up those for this one's groups.
func (q *queue) start(ctx context.Context, m *nats.Msg, reply replier) {
	select {
	case q.started <- struct{}{}:
	default:
		q.respond(m, nil, errBusy)
		return
	}
	q.working.Go(func() {
		defer func() { <-q.started }()
		select {
		case q.places <- struct{}{}:
		case <-time.After(answerTimeout):
			q.respond(m, nil, errBusy)
			return
		case <-ctx.Done():
			q.respond(m, nil, errStopping)
			return
		}
		defer func() { <-q.places }()
		// Its time starts now: a read that is cut short throws away a view that others need.
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		body, err := reply(ctx, m.Data)
		q.respond(m, body, err)
	})
}

func (d *desk) respond(m *nats.Msg, body []byte, err error) {
	if most := d.p.Conn().MaxPayload(); int64(len(body)) > most {
		err = spec.Errorf("the state has %d bytes, and a NATS message holds %d; `millrace state` prints it", len(body), most)
	}
	reply := &nats.Msg{Data: body}
	if err != nil {
		a := wire.Answer{Error: fmt.Sprintf("%.1000v", err), Code: wire.CodeUnavailable}
		if _, wrong := errors.AsType[*spec.Error](err); wrong {
			a.Code = wire.CodeWrong
		}
		reply.Data, _ = json.Marshal(a) // a string and a number
		reply.Header = nats.Header{"Nats-Service-Error-Code": {strconv.Itoa(a.Code)}}
	}
	_ = m.RespondMsg(reply) // the asker times out, if there is one
}
