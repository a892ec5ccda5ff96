package source

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pressing is the share of a limit that messages may use up while they wait for a bundle.
	pressing = 0.25
	// longestWait is how long they may wait on a source that has any limit: a burst
	// or an outage can use up the rest at any time.
	longestWait = time.Minute
	// A burst is taken to bring this much in a second.
	burstMessages, burstBytes = 10_000, 10 << 20
)

// deletesInside names the setting by which a stream removes messages other than its oldest, if any.
func deletesInside(c jetstream.StreamConfig) string {
	switch {
	case c.MaxMsgsPerSubject > 0 && !c.DiscardNewPerSubject:
		return "max_msgs_per_subject"
	case c.AllowMsgTTL:
		return "allow_msg_ttl"
	case c.AllowRollup:
		return "allow_rollup_hdrs"
	case c.Retention != jetstream.LimitsPolicy:
		return "interest retention"
	}
	return ""
}

// SettingsError says that a source has been changed so that it can lose messages unnoticed.
type SettingsError struct{ Pipeline, Stream, Setting string }

func (e *SettingsError) Error() string {
	return fmt.Sprintf("stream %s now has %s, and so deletes unread messages from its middle", e.Stream, e.Setting)
}

// Remedy says how to go on.
func (e *SettingsError) Remedy() string {
	return fmt.Sprintf("take that setting off the stream and run `millrace update %[1]s`, or accept such losses with `millrace update %[1]s --allow-gaps`", e.Pipeline)
}

func (s *Source) checkSettings(info *jetstream.StreamInfo) error {
	if setting := deletesInside(info.Config); setting != "" && s.spec.Stream != "" && !s.spec.AllowGaps {
		return &SettingsError{s.spec.Name, s.Stream, setting}
	}
	return nil
}

// limits are those of a source's limits that remove messages. Zero is none.
type limits struct {
	messages, bytes int64
	age             time.Duration
}

func (s *Source) limits(c jetstream.StreamConfig) limits {
	if retention, _ := s.pipeline.Upstream(); retention > 0 {
		return limits{age: retention}
	}
	if c.Discard == jetstream.DiscardNew {
		return limits{age: c.MaxAge}
	}
	return limits{max(c.MaxMsgs, 0), max(c.MaxBytes, 0), c.MaxAge}
}

// Headroom is how far a stage is from losing the oldest message that it has yet
// to read. Each field is there if the source has that limit.
type Headroom struct {
	// Used is the share of the nearest limit that waiting messages take up. At 1 they are lost.
	Used     float64  `json:"used"`
	Messages *int64   `json:"messages,omitempty"`
	Bytes    *int64   `json:"bytes,omitempty"` // judged by the mean size of a message
	Seconds  *float64 `json:"seconds,omitempty"`

	waited time.Duration
}

// A Gauge follows the headroom of one position in the source. It is not safe for concurrent use.
type Gauge struct {
	source *Source
	info   *jetstream.StreamInfo
	limits limits
	// oldest is when the first message after the sequence after was stored.
	after    uint64
	oldest   time.Time
	probedAt time.Time
}

// Gauge returns a gauge that has not looked yet.
func (s *Source) Gauge() *Gauge { return &Gauge{source: s} }

// Look is Source.Last that also takes in the source's limits.
func (g *Gauge) Look(ctx context.Context) (last uint64, err error) {
	if last, g.info, err = g.source.last(ctx); g.info != nil {
		g.limits = g.source.limits(g.info.Config)
	}
	return last, err
}

// Front returns the first sequence that the source held at the last look, or 0.
func (g *Gauge) Front() uint64 {
	if g.info == nil {
		return 0
	}
	return g.info.State.FirstSeq
}

// Headroom returns that of a stage which has passed a sequence, as of the last
// look. It is nil if no limit removes the source's messages.
func (g *Gauge) Headroom(ctx context.Context, through uint64) (*Headroom, error) {
	if g.info == nil || g.limits == (limits{}) {
		return nil, nil
	}
	h, state := &Headroom{}, g.info.State
	through = max(through, max(g.source.First, 1)-1)
	waiting := int64(state.LastSeq - min(through, state.LastSeq))
	if waiting > 0 {
		if g.after != through || g.oldest.IsZero() {
			// Any subject's message counts: once it is gone, nobody can tell whether it matched.
			m, err := g.source.stream.Next(ctx, ">", through+1)
			if err != nil {
				return nil, err
			}
			if g.after, g.oldest = through, (time.Time{}); m != nil {
				g.oldest = m.Time
			}
		}
		if h.waited = longestWait; !g.oldest.IsZero() {
			h.waited = max(g.info.TimeStamp.Sub(g.oldest), 0)
		}
	}
	left := func(used, limit int64) int64 {
		h.Used = max(h.Used, min(float64(used)/float64(limit), 1))
		return max(limit-used, 0)
	}
	waiting = min(waiting, int64(state.Msgs)) // a mirror skips sequences
	if l := g.limits.messages; l > 0 {
		h.Messages = new(left(waiting, l))
	}
	if l := g.limits.bytes; l > 0 {
		h.Bytes = new(left(waiting*int64(state.Bytes/max(state.Msgs, 1)), l))
	}
	if l := g.limits.age; l > 0 {
		h.Seconds = new(time.Duration(left(int64(h.waited), int64(l))).Seconds())
	}
	return h, nil
}

// Presses reports whether the messages after a sequence should wait no longer for
// a full bundle. It fails if the source's settings have become unsafe.
func (g *Gauge) Presses(ctx context.Context, through uint64) (bool, error) {
	if g.info == nil {
		return false, nil
	}
	if err := g.source.checkSettings(g.info); err != nil {
		return false, err
	}
	if g.source.spec.OwnsSource() {
		return g.crowded(ctx, through), nil
	}
	h, err := g.Headroom(ctx, through)
	return h != nil && (h.Used >= pressing || h.waited >= longestWait), err
}

// Pace shortens the pause before the next look, so that a burst cannot use the headroom up meanwhile.
func (g *Gauge) Pace(pause time.Duration) time.Duration {
	l := g.limits
	if g.info != nil && g.source.spec.OwnsSource() {
		l.bytes = g.info.Config.MaxBytes
	}
	for _, seconds := range []float64{float64(l.messages) / burstMessages, float64(l.bytes) / burstBytes, l.age.Seconds() / 2} {
		if seconds > 0 && seconds*pressing < pause.Seconds() {
			pause = time.Duration(seconds * pressing * float64(time.Second))
		}
	}
	return pause
}
