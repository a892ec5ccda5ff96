package service

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/room"
)

// Borrow returns the registry on another program's connection, which closing it leaves open.
func Borrow(js jetstream.JetStream) (*control.Registry, error) {
	if js.Conn().IsConnected() {
		if err := checkServer(js.Conn()); err != nil {
			return nil, err
		}
	}
	return control.NewRegistry(room.With(js))
}

// WithSlog returns a context whose logs go to another program's logger.
func WithSlog(ctx context.Context, logger *slog.Logger) context.Context {
	level := zerolog.InfoLevel
	if logger.Enabled(ctx, slog.LevelDebug) {
		level = zerolog.DebugLevel
	}
	return zerolog.New(slogWriter{logger}).Level(level).WithContext(ctx)
}

type slogWriter struct{ logger *slog.Logger }

func (w slogWriter) Write(line []byte) (int, error) {
	var fields map[string]any
	if err := json.Unmarshal(line, &fields); err != nil {
		return 0, err
	}
	var level slog.Level
	var message string
	var attrs []slog.Attr
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch text, _ := fields[name].(string); name {
		case zerolog.LevelFieldName:
			_ = level.UnmarshalText([]byte(text)) // the four that are used have the same names
		case zerolog.MessageFieldName:
			message = text
		default:
			attrs = append(attrs, slog.Any(name, fields[name]))
		}
	}
	w.logger.LogAttrs(context.Background(), level, message, attrs...)
	return len(line), nil
}

// BorrowedMetrics registers with another program's registry, and can take it all out again.
type BorrowedMetrics struct {
	prometheus.Registerer

	mu         sync.Mutex
	registered []prometheus.Collector
	err        error
}

// Register is the registry's.
func (m *BorrowedMetrics) Register(c prometheus.Collector) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.Registerer.Register(c)
	if err == nil {
		m.registered = append(m.registered, c)
	} else if m.err == nil {
		m.err = errors.Join(errors.New("registering Millrace's metrics; one registry takes those of one Serve at a time"), err)
	}
	return err
}

// MustRegister keeps its error for Err: a guest does not panic.
func (m *BorrowedMetrics) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		_ = m.Register(c)
	}
}

// Err returns the first error of registering.
func (m *BorrowedMetrics) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// Close unregisters all that was registered.
func (m *BorrowedMetrics) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.registered {
		m.Unregister(c)
	}
}
