package streams

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	pullMessages = 8192
	pullBytes    = 1536 << 10
	pullExpiry   = 2 * time.Second
	pullSilence  = pullExpiry + time.Second // with no word for so long, the consumer is taken for dead
)

// consumer is a throw-away pull consumer with one request open at a time, which
// bounds its memory. It notices any dropped delivery by the consumer sequence.
//
// The client library's ordered consumer does the same job, but allocates several
// times for each message and takes ten seconds to notice a dead server.
type consumer struct {
	stream             *Stream
	name               string
	sub                *nats.Subscription
	inbox              chan *nats.Msg
	maxBatch, maxBytes int
	// The sequences after at, up to to, are all that it may still be asked for.
	at, to uint64
	sieve  sieve // if the server sends more than the range's subjects

	replies         replyParser
	delivered       uint64
	messages, bytes int // left in the open request
	// owing is since when the leader is known to have a message that has not come.
	owing time.Time
}

// owes notes that the leader has a message for the consumer.
func (c *consumer) owes() {
	if c.owing.IsZero() {
		c.owing = time.Now()
	}
}

// overdue reports whether the consumer answers, but without a message that it
// owes: no later delivery shows that the last was dropped, or its replica is stuck.
func (c *consumer) overdue() bool {
	return !c.owing.IsZero() && time.Since(c.owing) > pullSilence && len(c.inbox) == 0
}

// consume opens a consumer for what is left of a range.
func (s *Stream) consume(ctx context.Context, from uint64, what Range) (*consumer, error) {
	config := jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	}
	if len(what.Subjects) == 1 {
		config.FilterSubject = what.Subjects[0]
	} else {
		config.FilterSubjects = what.Subjects
	}
	made, err := s.createConsumer(ctx, config)
	var kept sieve
	if err == nil && !what.PurgedWhole && skipsOnPurge(made) {
		_ = s.js.DeleteConsumer(ctx, s.name, made.Name) // one that is missed expires
		config.FilterSubjects, kept = []string{cover(what.Subjects)}, newSieve(what.Subjects)
		made, err = s.createConsumer(ctx, config)
	}
	if err != nil {
		return nil, err
	}
	maxBatch := min(pullMessages, cmp.Or(made.Config.MaxRequestBatch, pullMessages))
	conn := s.js.Conn()
	c := &consumer{
		stream: s, name: made.Name, sieve: kept, inbox: make(chan *nats.Msg, maxBatch+8), maxBatch: maxBatch,
		maxBytes: max(pullBytes, int(conn.MaxPayload())+64<<10), at: from - 1, to: cmp.Or(what.To, math.MaxUint64),
	}
	if c.sub, err = conn.ChanSubscribe(conn.NewInbox(), c.inbox); err != nil {
		return nil, fmt.Errorf("opening a reader on stream %s: %w", s.name, err)
	}
	c.pull()
	return c, nil
}

func (s *Stream) createConsumer(ctx context.Context, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return retry(ctx, "opening a reader on stream "+s.name, func(ctx context.Context) (*jetstream.ConsumerInfo, error) {
		// A new name may be placed on a livelier server. It is short, as every delivery carries it.
		config.Name = "millrace_" + rand.Text()[:10]
		made, err := s.js.CreateConsumer(ctx, s.name, config)
		if code(err) == codeInactiveTooLong {
			config.InactiveThreshold = 0 // the stream's own limit
			made, err = s.js.CreateConsumer(ctx, s.name, config)
		}
		if err != nil {
			return nil, err
		}
		return made.CachedInfo(), nil
	})
}

// pull opens a request. One that is lost shows as silence.
func (c *consumer) pull() {
	if c.at >= c.to {
		return
	}
	c.messages, c.bytes = int(min(uint64(c.maxBatch), c.to-c.at)), c.maxBytes
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, c.messages, c.bytes, pullExpiry)
	_ = c.stream.js.Conn().PublishRequest(c.stream.apiSubject("CONSUMER.MSG.NEXT."+c.stream.name+"."+c.name), c.sub.Subject, request)
	runtime.Gosched() // the client's flusher sends it, and would wait for whoever takes the batch
}

// close removes the consumer without waiting; one that is missed expires.
func (c *consumer) close() {
	_ = c.sub.Unsubscribe()
	_ = c.stream.js.Conn().PublishRequest(c.stream.apiSubject("CONSUMER.DELETE."+c.stream.name+"."+c.name), c.sub.Subject, nil)
}

// drain appends first and whatever else has arrived, up to the end of the open
// request. It reports false if the consumer has to be replaced.
func (c *consumer) drain(first *nats.Msg, into []Message) ([]Message, bool) {
	for m := first; ; m = <-c.inbox {
		if m.Reply == "" {
			status, description := m.Header.Get("Status"), m.Header.Get("Description")
			switch {
			case description == "Batch Completed": // the count has said so already
			case status == "408", description == "Message Size Exceeds MaxBytes" && c.bytes < c.maxBytes:
				c.pull()
				return into, true
			default:
				return into, false
			}
		} else {
			seq, delivery, stamp := c.replies.parse(m.Reply)
			if c.delivered++; delivery != c.delivered {
				return into, false
			}
			into = append(into, Message{seq, m.Subject, m.Header, time.Unix(0, int64(stamp)).UTC(), m.Data})
			c.at, c.messages, c.owing = seq, c.messages-1, time.Time{}
			if c.bytes -= m.Size(); c.messages == 0 || c.bytes <= 0 {
				c.pull()
				return into, true
			}
		}
		if len(c.inbox) == 0 {
			return into, true
		}
	}
}

// replyParser reads deliveries' reply subjects, which end in SEQ.DELIVERY.TIME.PENDING
// and, in the 12-token form, one token more.
type replyParser struct {
	start string // what came before SEQ last time, as it will for all of a consumer's
}

func (p *replyParser) parse(reply string) (seq, delivery, stamp uint64) {
	if p.start == "" || !strings.HasPrefix(reply, p.start) {
		skip, rest := 5, reply
		if strings.Count(reply, ".") > 8 {
			skip = 7
		}
		for range skip {
			rest = rest[strings.IndexByte(rest, '.')+1:]
		}
		p.start = reply[:len(reply)-len(rest)]
	}
	seq, rest := cutNumber(reply[len(p.start):])
	delivery, rest = cutNumber(rest)
	stamp, _ = cutNumber(rest)
	return seq, delivery, stamp
}

func cutNumber(tokens string) (n uint64, rest string) {
	for i := range len(tokens) {
		if tokens[i] == '.' {
			return n, tokens[i+1:]
		}
		n = n*10 + uint64(tokens[i]-'0')
	}
	return n, ""
}
