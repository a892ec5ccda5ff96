package source

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

// originPatience bounds the questions to a mirror's origin, which may be forbidden.
const originPatience = 5 * time.Second

// weigh says whether a gap at the source's front lost anything, and up to which
// sequence the start may float over it. A mirror keeps its origin's sequences, so
// its front also moves past those that it was never meant to hold.
func (s *Source) weigh(ctx context.Context, g streams.Gap) (floats uint64, lost bool, err error) {
	if s.Floats {
		floats = s.Held
	}
	if s.spec.Stream == "" {
		return floats, true, nil
	}
	info, err := s.stream.Info(ctx)
	if err != nil || info.Config.Mirror == nil {
		return floats, true, err
	}
	if lost, known := s.askOrigin(ctx, info.Config.Mirror, g); known {
		return floats, lost, nil
	}
	// Only a purge can have taken anything from a mirror that is not at its limits.
	c := info.Config
	atLimits := c.MaxMsgs > 0 && info.State.Msgs >= uint64(c.MaxMsgs) || c.MaxBytes > 0 && 2*info.State.Bytes >= uint64(c.MaxBytes) ||
		c.MaxAge > 0 && info.TimeStamp.Sub(info.Created) >= c.MaxAge
	if g.First == s.First && s.Empty && !atLimits {
		floats = g.Last
	}
	return floats, true, nil
}

// askOrigin finds out whether the origin has a message in the gap that the mirror
// would have taken. It cannot if the origin is out of reach, or has lost that part too.
func (s *Source) askOrigin(ctx context.Context, mirror *jetstream.StreamSource, g streams.Gap) (lost, known bool) {
	if mirror.External != nil || mirror.OptStartTime != nil {
		return false, false
	}
	if g.First = max(g.First, mirror.OptStartSeq); g.First > g.Last {
		return false, true
	}
	ctx, cancel := context.WithTimeout(ctx, originPatience)
	defer cancel()
	filters := []string{mirror.FilterSubject}
	if len(mirror.SubjectTransforms) > 0 {
		filters = nil
		for _, transform := range mirror.SubjectTransforms {
			filters = append(filters, transform.Source)
		}
	}
	origin := streams.Bind(s.js, mirror.Name)
	for _, filter := range filters {
		if filter == "" {
			filter = ">"
		}
		m, err := origin.Next(ctx, filter, g.First)
		if err != nil || m != nil && m.Seq <= g.Last {
			return true, err == nil
		}
	}
	info, err := origin.Info(ctx)
	return false, err == nil && info.State.FirstSeq <= g.First && info.State.LastSeq >= g.Last &&
		info.Config.Retention == jetstream.LimitsPolicy && deletesInside(info.Config) == ""
}
