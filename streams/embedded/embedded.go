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
	"os"
	"path/filepath"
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

// Options configure Open.
type Options struct {
	// Dir is the data directory. It is made if it is missing.
	Dir string
	// NoSync lets the server acknowledge a write before it is on the disk,
	// which is faster and can lose the last writes in a power cut.
	NoSync bool
}

type address struct {
	V     int    `json:"v"`
	URL   string `json:"url"`
	Token string `json:"token"`
}

// Server is the server of a data directory, in this process or in another.
type Server struct {
	dir     string
	address address
	lock    *flock.Flock
	running *server.Server // nil if another process runs it
}

// Open starts the directory's server, or joins it if a process has done so.
func Open(ctx context.Context, opts Options) (*Server, error) {
	if err := os.MkdirAll(opts.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	s := &Server{dir: opts.Dir, lock: flock.New(filepath.Join(opts.Dir, lockFile))}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		locked, err := s.lock.TryLock()
		if err != nil {
			return nil, fmt.Errorf("locking data directory %s: %w", opts.Dir, err)
		}
		if locked {
			if err := s.start(opts); err != nil {
				s.Close()
				return nil, fmt.Errorf("starting NATS in %s: %w", opts.Dir, err)
			}
			return s, nil
		}
		// The lock's holder may be starting or stopping.
		if err = s.join(); err == nil {
			return s, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("joining the server of %s: %w", opts.Dir, errors.Join(ctx.Err(), err))
		}
	}
}

func (s *Server) start(opts Options) (err error) {
	path := filepath.Join(s.dir, addressFile)
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	s.address = address{V: 1, Token: rand.Text()}
	s.running, err = server.NewServer(&server.Options{
		ServerName: "millrace", Host: "127.0.0.1", Port: server.RANDOM_PORT, Authorization: s.address.Token,
		JetStream: true, StoreDir: s.dir, SyncAlways: !opts.NoSync, NoSigs: true,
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
	s.address.URL = s.running.ClientURL()
	data, err := json.Marshal(s.address)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func (s *Server) join() error {
	data, err := os.ReadFile(filepath.Join(s.dir, addressFile))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &s.address); err != nil {
		return err
	}
	conn, err := s.Connect()
	if err == nil {
		conn.Close()
	}
	return err
}

// Joined reports whether another process runs the server, which ends with it.
func (s *Server) Joined() bool { return s.running == nil }

// Connect opens a connection to the server.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(s.address.URL, append([]nats.Option{nats.Token(s.address.Token)}, opts...)...)
}

// Close stops the server, if this process runs it.
func (s *Server) Close() {
	if s.running != nil {
		_ = os.Remove(filepath.Join(s.dir, addressFile))
		s.running.Shutdown()
		s.running.WaitForShutdown()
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
