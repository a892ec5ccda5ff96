package wire

import (
	"context"
	"time"
)

// drainTimeout is how long a stopping shuffle or worker tries to write its last round.
const drainTimeout = 5 * time.Second

// Linger returns a context for writes, which ends some time after ctx does, so
// that a stop finishes its round but does not wait for ever on an absent server.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(drainTimeout):
			cancel()
		case <-lingering.Done():
		}
	})
	return lingering, func() { stop(); cancel() }
}
