package source

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/pipeline/room"
)

const (
	// TightBytes is about the size of a step that the reserve has room for.
	TightBytes = 256 << 10
	// markerBytes is about what the last message of a published input takes.
	markerBytes = 300
	// probeEvery spaces the probes of the quota by a cutter that waits, and so writes nothing itself.
	probeEvery = 2 * time.Second
)

// Tight reports whether JetStream's quota has lately been full. Then a reader's
// batches are small, and so should a stage's steps be.
func (s *Source) Tight() bool { return room.Of(s.js).Tight() }

// crowded reports whether the own stream's messages after a sequence take room
// that publishers lack, or soon will.
func (g *Gauge) crowded(ctx context.Context, through uint64) bool {
	state := g.info.State
	if state.LastSeq <= through {
		return false
	}
	// By the mean size of a message, leaving out the marker that each old input has on its subject.
	markers := min(max(state.NumSubjects, 1)-1, max(state.Msgs, 1)-1)
	messages := max(state.Msgs-markers, 1)
	waiting := (state.Bytes - min(state.Bytes, markers*markerBytes)) / messages * min(state.LastSeq-through, messages)
	switch most := g.info.Config.MaxBytes; {
	case most > 0 && float64(waiting) >= pressing*float64(most):
		return true
	case waiting < TightBytes:
		return false
	case time.Since(g.probedAt) >= probeEvery:
		g.probedAt = time.Now()
		return room.Of(g.source.js).Probe(ctx)
	}
	return g.source.Tight()
}
