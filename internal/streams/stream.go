// Package streams holds what Millrace builds on JetStream: the fence, the fenced
// log and its atomic batches, an ordered reader that notices loss, a work queue
// and leases. It knows no pipeline. The package of this name at the module's top
// is the part of it that other programs may rely on.
//
// Correctness never rests on a clock, an ack or the duplicate window. Every
// append names the message that it follows, and every read that decides
// something goes to the stream's leader. Leases only decide who tries.
//
// A call outlasts a leader election by itself. It gives up after about half a
// minute, so that its caller can report an outage.
package streams

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Message is a stored message. An append uses Subject, Header and Data.
type Message struct {
	Seq     uint64
	Subject string
	Header  map[string][]string
	Time    time.Time
	Data    []byte
}

// Get returns the first value of the header with exactly this name.
func (m *Message) Get(name string) string { return nats.Header(m.Header).Get(name) }

// Stream is a handle on a JetStream stream, safe for concurrent use.
type Stream struct {
	js   jetstream.JetStream
	name string
	// remake, if set, makes a stream of leases again.
	remake func(context.Context) error
	// pulse, if set, lets its leases end with their holders' connections.
	pulse *Pulse
}

// Bind returns a handle on the named stream, and asks the server nothing.
func Bind(js jetstream.JetStream, name string) *Stream { return &Stream{js: js, name: name} }

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// MaxData is the most data that one message can hold, with room left for headers.
func (s *Stream) MaxData() int {
	payload := int(s.js.Conn().MaxPayload())
	return min(payload, 1<<20) - min(payload/4, 16<<10)
}

// Info returns the stream's configuration and state as its leader has them.
func (s *Stream) Info(ctx context.Context) (*jetstream.StreamInfo, error) {
	return retry(ctx, "reading the state of stream "+s.name, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return nil, err
		}
		info := stream.CachedInfo()
		if c := info.Cluster; c != nil && c.Leader == "" && len(c.Replicas) > 0 {
			return nil, errNoLeader // a follower answered, and may be behind
		}
		return info, nil
	})
}

// Subjects counts the messages on each subject that matches the filter.
func (s *Stream) Subjects(ctx context.Context, filter string) (map[string]uint64, error) {
	return retry(ctx, "listing the subjects of stream "+s.name, func(ctx context.Context) (map[string]uint64, error) {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return nil, err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err != nil {
			return nil, err
		}
		return info.State.Subjects, nil
	})
}

// Last returns the last message that matches the subject, or nil if none does.
func (s *Stream) Last(ctx context.Context, subject string) (*Message, error) {
	return s.get(ctx, apiRequest{Last: subject})
}

// Next returns the first message at or after from that matches the subject, or nil.
func (s *Stream) Next(ctx context.Context, subject string, from uint64) (*Message, error) {
	return s.get(ctx, apiRequest{Seq: max(from, 1), Next: subject})
}

// Purge removes the messages that match the subject (all, if it is empty) and
// whose sequence is less than below.
func (s *Stream) Purge(ctx context.Context, subject string, below uint64) error {
	if below <= 1 {
		return nil // the server would take these to mean everything
	}
	_, err := s.call(ctx, "PURGE", apiRequest{Seq: below, Filter: subject})
	return err
}

// PurgeAll removes every message that matches the subject (all, if it is empty).
func (s *Stream) PurgeAll(ctx context.Context, subject string) error {
	_, err := s.call(ctx, "PURGE", apiRequest{Filter: subject})
	return err
}

// Delete removes the message at a sequence, if it is there.
func (s *Stream) Delete(ctx context.Context, seq uint64) error {
	_, err := s.call(ctx, "MSG.DELETE", apiRequest{Seq: seq, NoErase: true})
	if code(err) != 0 {
		// The server has several ways to say that it is gone, as after a lost reply.
		if m, lookErr := s.get(ctx, apiRequest{Seq: seq}); lookErr == nil && m == nil {
			return nil
		}
	}
	return err
}

// Publish stores a message with no fence. A lost reply can store it twice, so
// it suits only messages whose readers drop repeats.
func (s *Stream) Publish(ctx context.Context, m Message) (uint64, error) {
	return retry(ctx, "publishing on "+m.Subject, func(ctx context.Context) (uint64, error) {
		return s.publish(ctx, &nats.Msg{Subject: m.Subject, Header: s.headers(m.Header), Data: m.Data})
	})
}

// headers copies a forwarded message's headers but for those that instruct the
// server, and pins the message to this stream.
func (s *Stream) headers(from map[string][]string) nats.Header {
	h := make(nats.Header, len(from)+4)
	for name, values := range from {
		if !strings.HasPrefix(name, "Nats-") {
			h[name] = values
		}
	}
	h.Set(jetstream.ExpectedStreamHeader, s.name)
	return h
}

// publish makes one try, and tells a closed subject from a missing leader.
func (s *Stream) publish(ctx context.Context, m *nats.Msg) (uint64, error) {
	ack, err := s.js.PublishMsg(ctx, m, jetstream.WithRetryAttempts(0))
	if err == nil {
		return ack.Sequence, nil
	}
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return 0, fmt.Errorf("%w: the message has %d bytes; raise the server's max_payload, which is %d", err, m.Size(), s.js.Conn().MaxPayload())
	case atMaxBytes(err):
		return 0, fmt.Errorf("%w; if this lasts, raise the limit with `nats stream edit %s --max-bytes SIZE`", err, s.name)
	}
	if !errors.Is(err, jetstream.ErrNoStreamResponse) && code(err) != jetstream.JSErrCodeStreamMessageExceedsMaximum {
		return 0, err
	}
	info, infoErr := s.Info(ctx)
	if infoErr != nil {
		return 0, infoErr
	}
	if !slices.ContainsFunc(info.Config.Subjects, func(filter string) bool { return matches(filter, m.Subject) }) {
		return 0, ErrClosed
	}
	return 0, err
}

type apiRequest struct {
	Seq     uint64 `json:"seq,omitempty"`
	Last    string `json:"last_by_subj,omitempty"`
	Next    string `json:"next_by_subj,omitempty"`
	Filter  string `json:"filter,omitempty"`
	NoErase bool   `json:"no_erase,omitempty"`
}

type apiReply struct {
	Error   *jetstream.APIError `json:"error"`
	Message struct {
		Subject string    `json:"subject"`
		Seq     uint64    `json:"seq"`
		Header  []byte    `json:"hdrs"`
		Data    []byte    `json:"data"`
		Time    time.Time `json:"time"`
	} `json:"message"`
}

// get asks the leader. The client library would use a direct get wherever a
// stream allows them, and any replica may answer one.
func (s *Stream) get(ctx context.Context, req apiRequest) (*Message, error) {
	reply, err := s.call(ctx, "MSG.GET", req)
	if code(err) == jetstream.JSErrCodeMessageNotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	got := reply.Message
	m := &Message{Seq: got.Seq, Subject: got.Subject, Time: got.Time, Data: got.Data}
	if len(got.Header) > 0 {
		// The server stores any header. As with a delivery, one that is malformed counts as none.
		m.Header, _ = nats.DecodeHeadersMsg(got.Header)
	}
	return m, nil
}

func (s *Stream) call(ctx context.Context, verb string, req apiRequest) (*apiReply, error) {
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	return retry(ctx, fmt.Sprintf("%s of stream %s", verb, s.name), func(ctx context.Context) (*apiReply, error) {
		m, err := s.js.Conn().RequestWithContext(ctx, s.apiSubject("STREAM."+verb+"."+s.name), body)
		if err != nil {
			return nil, err
		}
		reply, err := decodeReply(m.Data)
		if err == nil && reply.Error != nil {
			return nil, reply.Error
		}
		return reply, err
	})
}

// decodeReply keeps a message's data from the JSON decoder, which is many times
// slower over it than base64 alone. No string can hold the member's bare quotes.
func decodeReply(body []byte) (reply *apiReply, err error) {
	reply = &apiReply{}
	before, rest, _ := bytes.Cut(body, []byte(`,"data":"`))
	data, after, found := bytes.Cut(rest, []byte(`"`))
	if !found || bytes.IndexByte(data, '\\') >= 0 {
		return reply, json.Unmarshal(body, reply)
	}
	if err := json.Unmarshal(slices.Concat(before, after), reply); err != nil {
		return nil, err
	}
	reply.Message.Data, err = base64.StdEncoding.AppendDecode(nil, data)
	return reply, err
}

func (s *Stream) apiSubject(tail string) string {
	switch opts := s.js.Options(); {
	case opts.Domain != "":
		return "$JS." + opts.Domain + ".API." + tail
	case opts.APIPrefix != "":
		return strings.TrimSuffix(opts.APIPrefix, ".") + "." + tail
	}
	return jetstream.DefaultAPIPrefix + tail
}
