package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// askTimeout bounds a request whose context has no deadline.
const askTimeout = 10 * time.Second

// LookUpSubject takes requests whose body is a key.
func LookUpSubject(pipeline string) string { return "millrace." + pipeline + ".get" }

// An Answer is a worker's reply: an error, or a key and its state, which is null if it has none.
type Answer struct {
	Key     json.RawMessage `json:"key,omitempty"`
	State   json.RawMessage `json:"state,omitempty"`
	Version int             `json:"version,omitempty"`
	Error   string          `json:"error,omitempty"`
	Code    int             `json:"code,omitempty"` // of the error, as in HTTP
}

// LookUp asks a pipeline's workers for a key's committed state. An error reply is an error.
func LookUp(ctx context.Context, conn *nats.Conn, pipeline, key string) (Answer, error) {
	if err := spec.CheckName(pipeline); err != nil {
		return Answer{}, err
	}
	a, err := Ask(ctx, conn, LookUpSubject(pipeline), []byte(key))
	if err != nil {
		return a, fmt.Errorf("looking up key %.100q in pipeline %s: %w", key, pipeline, err)
	}
	return a, nil
}

// Ask makes a request of the workers. One that they find wrong is a *spec.Error.
func Ask(ctx context.Context, conn *nats.Conn, subject string, body []byte) (a Answer, err error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, askTimeout)
		defer cancel()
	}
	reply, err := conn.RequestWithContext(ctx, subject, body)
	if errors.Is(err, nats.ErrNoResponders) {
		return a, fmt.Errorf("no keyed worker serves it: %w", err)
	} else if err != nil {
		return a, err
	}
	switch err := json.Unmarshal(reply.Data, &a); {
	case err != nil || a.Error == "" && a.State == nil:
		return a, fmt.Errorf("the reply on %s is no worker's: %.100q", subject, reply.Data)
	case a.Code == CodeWrong:
		return a, spec.Errorf("%s", a.Error)
	case a.Error != "":
		return a, errors.New(a.Error)
	}
	return a, nil
}

// The codes of an error reply.
const (
	CodeWrong       = 400 // the same request will fail again
	CodeUnavailable = 503
)
