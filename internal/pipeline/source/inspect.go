package source

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Inspect checks that a stream which is not the pipeline's own can be read
// without changing it and without missing messages. Messages up to expired may
// have been removed from it.
func Inspect(ctx context.Context, js jetstream.JetStream, s *spec.Spec, name string, expired uint64) (Origin, error) {
	info, err := streams.Bind(js, name).Info(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return Origin{}, spec.Errorf("--stream %s: there is no such stream; `nats stream ls` lists them", name)
	} else if err != nil {
		return Origin{}, err
	}
	switch c := info.Config; {
	case c.Retention != jetstream.LimitsPolicy:
		return Origin{}, spec.Errorf("stream %s has %s retention, so reading would consume it; source it into a stream with limits retention, and read that", name, c.Retention)
	case !s.AllowGaps && deletesInside(c) != "":
		return Origin{}, spec.Errorf("stream %s deletes in the middle (per-subject limits, message TTLs or rollups), where no reader can notice; accept that with --allow-gaps", name)
	}
	if err := checkSubjects(s.Subjects, info.Config); err != nil {
		return Origin{}, err
	}
	origin := Origin{Stream: name, Created: info.Created, First: max(info.State.FirstSeq, expired+1), Held: info.State.LastSeq, Floats: true, Empty: info.State.Msgs == 0}
	if origin.Mark, err = markAt(ctx, streams.Bind(js, name), origin.Held); err != nil {
		return origin, err
	}
	err = origin.bound(ctx, streams.Bind(js, name), info, s)
	return origin, err
}

// checkSubjects refuses filters that the server would, and ones that can match nothing.
func checkSubjects(filters []string, c jetstream.StreamConfig) error {
	storedAsSent := c.SubjectTransform == nil && c.Mirror == nil && len(c.Sources) == 0
	for i, filter := range filters {
		for _, other := range filters[:i] {
			if overlap(filter, other) {
				return spec.Errorf("--subjects %s and %s overlap: give each message one filter", other, filter)
			}
		}
		taken := !storedAsSent
		for _, subject := range c.Subjects {
			taken = taken || overlap(filter, subject)
		}
		if !taken {
			return spec.Errorf("--subjects %s matches nothing in stream %s, which takes %s", filter, c.Name, strings.Join(c.Subjects, ", "))
		}
	}
	return nil
}

// overlap reports whether some subject matches both filters.
func overlap(a, b string) bool {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range min(len(as), len(bs)) {
		if as[i] == ">" || bs[i] == ">" {
			return true
		}
		if as[i] != bs[i] && as[i] != "*" && bs[i] != "*" {
			return false
		}
	}
	return len(as) == len(bs)
}
