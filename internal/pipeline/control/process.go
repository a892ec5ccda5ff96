package control

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// The roles that a process can have.
const (
	Writer      = "writer"
	Finalizer   = "finalizer"
	Dedupe      = "dedupe"
	Shuffle     = "shuffle"
	KeyedWorker = "keyed-worker"
)

// Process is what a live service says of itself, as the value of a lease.
type Process struct {
	V       int       `json:"v"`
	ID      string    `json:"id"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Roles   []string  `json:"roles"`
	// Pipelines are the only ones that it serves. None means all.
	Pipelines []string `json:"pipelines,omitempty"`
	Handlers  []string `json:"handlers,omitempty"`
	// Supports lists the requirements that its build meets.
	Supports []spec.Requirement `json:"supports,omitempty"`
	Troubles []Trouble          `json:"troubles,omitempty"`
	// Stores are those that a role has lately waited for at least half of the time.
	Stores []StoreWait `json:"stores,omitempty"`
}

// StoreWait is how much a role waits for a pipeline's target.
type StoreWait struct {
	Pipeline string `json:"pipeline"`
	Role     string `json:"role"`
	Target   string `json:"target"`
	// Share is the part of the last seconds, up to 1, in which the role did nothing
	// for the pipeline but wait for the store.
	Share float64 `json:"share"`
	// SilentSince is set while requests are under way and the store answers none.
	SilentSince time.Time `json:"silent_since,omitzero"`
}

// Trouble is an error that a role keeps retrying.
type Trouble struct {
	Pipeline string    `json:"pipeline"`
	Role     string    `json:"role"`
	Error    string    `json:"error"`
	Since    time.Time `json:"since"`
}

// ProcessSubject returns the subject of a process's lease.
func ProcessSubject(id string) string { return "millrace._.lease.process." + id }

// Processes returns the live services, sorted by ID.
func (r *Registry) Processes(ctx context.Context) ([]Process, error) {
	holders, err := r.Leases().Holders(ctx, ProcessSubject("*"))
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, err
	}
	var processes []Process
	for _, subject := range slices.Sorted(maps.Keys(holders)) {
		process := Process{ID: subject[len(ProcessSubject("")):]}
		_ = json.Unmarshal(holders[subject], &process) // it is alive, whatever it says
		processes = append(processes, process)
	}
	return processes, nil
}

// WatchDeaths calls died, until ctx ends, when a service with the role has gone without stopping.
func (r *Registry) WatchDeaths(ctx context.Context, role string, died func()) error {
	return r.Leases().WatchDeaths(ctx, ProcessSubject("*"), func(value []byte) bool {
		var process struct{ Roles []string }
		return json.Unmarshal(value, &process) == nil && slices.Contains(process.Roles, role)
	}, died)
}
