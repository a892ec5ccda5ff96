package faults

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// lostSID is a subscription that no client has made, so that it drops what arrives on it.
const lostSID int64 = 1 << 62

// Answer is what a client hears of a request that was made to fail.
type Answer int

const (
	// Silence leaves the client to its own time-out.
	Silence Answer = iota
	// NoResponders is what NATS says at once while a stream has no leader.
	NoResponders
	// Garbled is a reply that cannot be read. No layer retries it, so it reaches
	// the caller at once as an outage does after half a minute.
	Garbled
)

func (a Answer) String() string { return [...]string{"silence", "no-responders", "garbled"}[a] }

// Dialer is a nats.CustomDialer that makes each message that a client publishes an
// operation. A blocked message holds up all behind it on its connection. It does
// not speak TLS.
type Dialer struct {
	// Answer must be set before the first connection.
	Answer Answer

	in      *Injector
	counted func(subject string) bool

	mu     sync.Mutex
	links  map[*link]bool
	down   bool
	relays sync.WaitGroup
}

// Dialer returns a Dialer, which must be closed. Only messages whose subject is
// counted are operations; nil counts all.
func (in *Injector) Dialer(counted func(subject string) bool) *Dialer {
	return &Dialer{in: in, counted: counted, links: make(map[*link]bool)}
}

// Option makes a connection go through the Dialer, and reconnect quickly for ever.
func (d *Dialer) Option() nats.Option {
	return func(o *nats.Options) error {
		o.CustomDialer, o.MaxReconnect, o.ReconnectWait = d, -1, 10*time.Millisecond
		return nil
	}
}

// Dial implements nats.CustomDialer.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down {
		return nil, fmt.Errorf("dial %s: %w", address, ErrInjected)
	}
	server, err := net.DialTimeout(network, address, nats.DefaultTimeout)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair()
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	l := &link{dialer: d, client: far, server: server, lost: "_INBOX.lost." + rand.Text(), users: 1}
	d.links[l] = true
	d.relays.Go(l.relayRequests)
	d.relays.Go(l.relayReplies)
	return near, nil
}

// socketPair has buffers, unlike net.Pipe, so that a blocked relay does not block
// the client while it holds its connection's lock.
func socketPair() (near, far net.Conn, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	if far, err = listener.Accept(); err != nil {
		return nil, nil, errors.Join(err, near.Close())
	}
	return near, far, nil
}

// Cut breaks every connection, and refuses new ones until restore is called.
func (d *Dialer) Cut() (restore func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = true
	for l := range d.links {
		_, _ = l.client.Close(), l.server.Close()
	}
	clear(d.links)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.down = false
	}
}

// Close cuts for good. Release what is blocked first, since Close waits for it.
func (d *Dialer) Close() {
	d.Cut()
	d.relays.Wait()
}

// link is one client's connection.
type link struct {
	dialer         *Dialer
	client, server net.Conn
	lost           string // the subject to which lost replies go

	mu    sync.Mutex // keeps frames whole, and guards users
	users int        // the relay and each late message, which may outlive its client
}

func (l *link) relayReplies() {
	_, _ = io.Copy(l.client, l.server) // either end's closing is the client's to notice
	_ = l.client.Close()
	_, _ = io.Copy(io.Discard, l.server)
}

func (l *link) relayRequests() {
	defer l.use(-1)
	defer l.client.Close()
	from := bufio.NewReader(l.client)
	for {
		f, err := readFrame(from)
		if err != nil {
			return
		}
		mode := Pass
		if counted := l.dialer.counted; f.subject != "" && (counted == nil || counted(f.subject)) {
			_, mode = l.dialer.in.begin(Publish, f.subject)
		}
		switch mode {
		case Pass:
			l.send(f.raw)
		case LoseReply:
			l.send(f.replyingTo(l.lost))
		case LandLate:
			l.use(1)
			l.dialer.in.postpone(func() {
				l.send(f.replyingTo(l.lost))
				l.use(-1)
			})
		}
		if mode != Pass && f.reply != "" {
			l.answer(f.reply)
		}
	}
}

// answer has the server deliver the Dialer's Answer.
func (l *link) answer(reply string) {
	switch l.dialer.Answer {
	case NoResponders:
		l.send(fmt.Appendf(nil, "PUB %s.nobody %s 0\r\n\r\n", l.lost, reply))
	case Garbled:
		l.send(fmt.Appendf(nil, "PUB %s 1\r\n?\r\n", reply))
	}
}

func (l *link) send(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.server.Write(data) // relayReplies sees a broken connection too
}

func (l *link) use(by int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users += by; l.users > 0 {
		return
	}
	// Closing with replies unread would reset the connection, and lose what was last sent.
	if tcp, ok := l.server.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
}

// frame is one command of the client protocol.
type frame struct {
	raw            []byte
	subject, reply string // of a PUB or an HPUB
}

// readFrame reads `PUB subject [reply] size`, `HPUB subject [reply] headers size`,
// each with its payload, or any other line.
func readFrame(from *bufio.Reader) (frame, error) {
	line, err := from.ReadBytes('\n')
	if err != nil {
		return frame{}, err
	}
	f := frame{raw: line}
	words := strings.Fields(string(line))
	var bare int
	switch {
	case len(words) >= 3 && words[0] == "PUB":
		bare = 3
	case len(words) >= 4 && words[0] == "HPUB":
		bare = 4
	default:
		return f, nil
	}
	if f.subject = words[1]; len(words) > bare {
		f.reply = words[2]
	}
	size, err := strconv.Atoi(words[len(words)-1])
	if err != nil {
		return frame{}, err
	}
	f.raw = append(f.raw, make([]byte, size+len("\r\n"))...)
	_, err = io.ReadFull(from, f.raw[len(line):])
	return f, err
}

// replyingTo returns the frame with its reply sent elsewhere. It subscribes there
// first, as JetStream delivers nothing to a subject on which nobody listens.
func (f frame) replyingTo(subject string) []byte {
	if f.reply == "" {
		return f.raw
	}
	subscribe := fmt.Appendf(nil, "SUB %s %d\r\n", subject, lostSID)
	return append(subscribe, bytes.Replace(f.raw, []byte(" "+f.reply+" "), []byte(" "+subject+" "), 1)...)
}
