package exchange

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/limit"
)

// Linger returns a context for writes, which ends some time after ctx does, so
// that a stop finishes its round but does not wait for ever on an absent server.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(limit.KeyedDrain):
			cancel()
		case <-lingering.Done():
		}
	})
	return lingering, func() { stop(); cancel() }
}
