package source

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

// Close makes sure that each event is either refused or before the end.
// Taking the subjects off is not enough, since the server may have queued some:
// the size limit refuses those that it has not begun to store, and an empty
// marker goes through the same queue behind the others.
func (s *Source) Close(ctx context.Context) error {
	info, err := s.layout.In().Info(ctx)
	if err != nil {
		return err
	}
	info.Config.Subjects, info.Config.MaxMsgSize = []string{s.layout.EndSubject()}, 1
	err = streams.Retry(ctx, "updating stream "+info.Config.Name, func(ctx context.Context) error {
		_, err := s.js.UpdateStream(ctx, info.Config)
		return err
	})
	if err != nil {
		return err
	}
	return streams.Retry(ctx, "marking the end of stream "+info.Config.Name, func(ctx context.Context) error {
		_, err := s.js.PublishMsg(ctx, &nats.Msg{Subject: s.layout.EndSubject()})
		return err
	})
}

// Last returns the source's last sequence: final once the pipeline has
// ended, and until then what the stream holds now.
func (s *Source) Last(ctx context.Context) (uint64, error) {
	last, _, err := s.last(ctx)
	return last, err
}

// last also returns the stream's state, if it had to ask for that.
func (s *Source) last(ctx context.Context) (uint64, *jetstream.StreamInfo, error) {
	if last, ended := s.pipeline.EndsAt(); ended || s.spec.External {
		return last, nil, nil
	}
	info, err := s.stream.Info(ctx)
	if err != nil {
		return 0, nil, err
	}
	if err := s.recognize(ctx, info); err != nil {
		return 0, nil, err
	}
	if slices.Contains(info.Config.Subjects, s.layout.EndSubject()) {
		// An interrupted end leaves several markers. The first is the end.
		marker, err := s.layout.In().Next(ctx, s.layout.EndSubject(), 1)
		if err != nil {
			return 0, nil, err
		} else if marker != nil {
			return marker.Seq, info, nil
		}
	}
	last, _, err := s.stop(ctx, info)
	return min(last, info.State.LastSeq), info, err
}
