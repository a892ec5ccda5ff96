// Package embedded runs a NATS server with JetStream inside the process.
//
// One server at a time has a data directory. It listens on loopback only,
// behind a random token that only the directory's owner can read, and a second
// process that opens the directory joins it.
package embedded

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	lockFile    = "server.lock"
	addressFile = "server.json"
	// startTimeout allows for the recovery of a large store.
	startTimeout = 5 * time.Minute
)

var errBusy = errors.New("another process is starting or stopping the server")

// Options configure Open.
type Options struct {
	// Dir is the data directory. It is made if it is missing.
	Dir string
	// NoSync lets the server acknowledge a write before it is on the disk,
	// which is faster and can lose the last writes in a power cut.
	NoSync bool
}

type address struct {
	V       int    `json:"v"`
	Address string `json:"address"`
	Token   string `json:"token"`
}

// Server is the server of a data directory, in this process or in another.
// If that other process ends, this one takes its place.
type Server struct {
	opts Options
	lock *flock.Flock

	mu      sync.Mutex
	address address
	running *server.Server // nil if another process runs it
	closed  bool
}

// Open starts the directory's server, or joins it if a process has done so.
func Open(ctx context.Context, opts Options) (*Server, error) {
	if err := os.MkdirAll(opts.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	s := &Server{opts: opts, lock: flock.New(filepath.Join(opts.Dir, lockFile))}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		conn, err := s.dial()
		if err == nil {
			return s, conn.Close()
		}
		if !errors.Is(err, errBusy) || ctx.Err() != nil {
			s.Close()
			return nil, fmt.Errorf("opening data directory %s: %w", opts.Dir, errors.Join(ctx.Err(), err))
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// dial connects to the directory's server, and starts it if nobody runs it.
func (s *Server) dial() (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, net.ErrClosed
	}
	if s.running == nil {
		locked, err := s.lock.TryLock()
		if err != nil {
			return nil, err
		}
		if !locked {
			return s.join()
		}
		if err := s.start(); err != nil {
			s.stop()
			return nil, err
		}
	}
	return net.Dial("tcp", s.address.Address)
}

func (s *Server) start() (err error) {
	path := filepath.Join(s.opts.Dir, addressFile)
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := repairStreams(s.opts.Dir); err != nil {
		return fmt.Errorf("mending its streams: %w", err)
	}
	s.address = address{V: 1, Token: rand.Text()}
	s.running, err = server.NewServer(&server.Options{
		ServerName: "millrace", Host: "127.0.0.1", Port: server.RANDOM_PORT, Authorization: s.address.Token,
		JetStream: true, StoreDir: s.opts.Dir, SyncAlways: !s.opts.NoSync, NoSigs: true,
	})
	if err != nil {
		return err
	}
	failure := make(fatalLog, 1)
	s.running.SetLogger(failure, false, false)
	s.running.Start()
	if len(failure) > 0 {
		return <-failure
	}
	if !s.running.ReadyForConnections(startTimeout) {
		return errors.New("the server did not become ready")
	}
	s.address.Address = s.running.Addr().String()
	data, err := json.Marshal(s.address)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func (s *Server) join() (conn net.Conn, err error) {
	data, err := os.ReadFile(filepath.Join(s.opts.Dir, addressFile))
	if errors.Is(err, os.ErrPermission) {
		return nil, err
	}
	if err == nil {
		err = json.Unmarshal(data, &s.address)
	}
	if err == nil {
		conn, err = net.Dial("tcp", s.address.Address)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBusy, err)
	}
	return conn, nil
}

// handoverTimeout is how long a first connection waits for another process to take the server over.
const handoverTimeout = 5 * time.Second

// Connect opens a connection that follows the server from process to process.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	token := func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.address.Token
	}
	opts = append(opts, nats.InProcessServer(dialer{s}), nats.TokenHandler(token))
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		// The process that was joined may end during the handshake.
		conn, err := nats.Connect("nats://127.0.0.1", opts...)
		if err == nil || errors.Is(err, net.ErrClosed) || time.Since(start) > handoverTimeout {
			return conn, err
		}
	}
}

type dialer struct{ *Server }

func (d dialer) InProcessConn() (net.Conn, error) { return d.dial() }

// Close stops the server, if this process runs it.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop()
}

func (s *Server) stop() {
	if s.running != nil {
		_ = os.Remove(filepath.Join(s.opts.Dir, addressFile))
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
	_ = s.lock.Close()
}

// fatalLog keeps the reason for which the server failed to start. All else
// that the server could log reaches its clients as errors.
type fatalLog chan error

func (l fatalLog) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Errorf(format, args...):
	default:
	}
}

func (fatalLog) Noticef(string, ...any) {}
func (fatalLog) Warnf(string, ...any)   {}
func (fatalLog) Errorf(string, ...any)  {}
func (fatalLog) Debugf(string, ...any)  {}
func (fatalLog) Tracef(string, ...any)  {}
