package service

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/files/table"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// mostTroubles and troubleLength keep what a process announces within one message.
const (
	mostTroubles  = 200
	troubleLength = 1000
)

// Presence is a process's health, for /readyz and, through a lease, for status.
// It is safe for concurrent use.
type Presence struct {
	mu       sync.Mutex
	process  control.Process
	unlisted error                    // why the pipelines cannot be listed
	refused  map[control.Trouble]bool // by pipeline and role: troubles that are refusals
	registry *control.Registry
	lease    *streams.Lease
}

// NewPresence gives the process an ID: its host's name and a random ending.
func NewPresence(process control.Process) *Presence {
	host, _ := os.Hostname()
	host = regexp.MustCompile(`[^A-Za-z0-9-]`).ReplaceAllString(host, "-")
	process.V, process.Started, process.Supports = 1, time.Now().UTC(), spec.Supported()
	process.ID = host[:min(len(host), 40)] + "-" + strings.ToLower(rand.Text()[:6])
	return &Presence{process: process, unlisted: errors.New("starting"), refused: map[control.Trouble]bool{}}
}

// ID names the process.
func (p *Presence) ID() string { return p.process.ID }

// Ready returns what keeps the process from working, if anything does. A
// pipeline that it refuses does not: anyone who can create one could otherwise
// make every service look broken.
func (p *Presence) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.registry != nil && !p.registry.JetStream().Conn().IsConnected() {
		return errors.New("NATS is unreachable; reconnecting")
	}
	problems := []error{p.unlisted}
	for _, t := range p.process.Troubles {
		if !p.refused[control.Trouble{Pipeline: t.Pipeline, Role: t.Role}] {
			problems = append(problems, fmt.Errorf("%s of %s is retrying: %s", t.Role, t.Pipeline, t.Error))
		}
	}
	return errors.Join(problems...)
}

// setListed records whether the pipelines can be listed, and reports whether that is news.
func (p *Presence) setListed(err error) (news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	news, p.unlisted = fmt.Sprint(err) != fmt.Sprint(p.unlisted), err
	return news
}

// setTrouble records or, with nil, ends a role's trouble, and reports whether that is news.
func (p *Presence) setTrouble(pipeline *control.Pipeline, role string, err error) (news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	troubles := p.process.Troubles
	i := slices.IndexFunc(troubles, func(t control.Trouble) bool { return t.Pipeline == pipeline.Spec.Name && t.Role == role })
	key := control.Trouble{Pipeline: pipeline.Spec.Name, Role: role}
	if _, mistake := errors.AsType[*spec.Error](err); mistake || errors.Is(err, target.ErrNotAllowed) || errors.Is(err, table.ErrNotAllowed) {
		p.refused[key] = true
	} else {
		delete(p.refused, key)
	}
	text := fmt.Sprintf("%.*v", troubleLength, err)
	switch {
	case err == nil && i < 0, err != nil && i >= 0 && troubles[i].Error == text:
		return false
	case err == nil:
		troubles = slices.Delete(troubles, i, i+1)
	case i >= 0:
		troubles[i].Error = text
	case len(troubles) < mostTroubles:
		troubles = append(troubles, control.Trouble{Pipeline: pipeline.Spec.Name, Role: role, Error: text, Since: time.Now().UTC()})
	}
	if p.process.Troubles = troubles; p.lease != nil {
		p.lease.Set(p.encode())
	}
	return true
}

func (p *Presence) encode() []byte {
	for process := p.process; ; process.Troubles = process.Troubles[:len(process.Troubles)/2] {
		data, _ := json.Marshal(process) // strings and times of today
		if len(process.Troubles) == 0 || len(data) <= p.registry.Leases().MaxData() {
			return data
		}
	}
}

// announce holds the process's lease until ctx ends. There is no stream for it
// until the first pipeline has been created.
func (p *Presence) announce(ctx context.Context, registry *control.Registry) {
	for ctx.Err() == nil {
		changed := registry.Changed()
		p.mu.Lock()
		p.registry = registry
		value := p.encode()
		p.mu.Unlock()
		lease, err := registry.Leases().TryAcquire(ctx, control.ProcessSubject(p.ID()), value)
		if err != nil {
			select {
			case <-changed:
			case <-time.After(longestBackoff):
			case <-ctx.Done():
			}
			continue
		}
		p.mu.Lock()
		p.lease = lease
		lease.Set(p.encode())
		p.mu.Unlock()
		select {
		case <-lease.Context().Done():
		case <-ctx.Done():
		}
		lease.Release()
	}
}
