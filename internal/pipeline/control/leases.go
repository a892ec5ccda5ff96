package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
)

// movingLeases bounds the one try at deleting the stream of leases, which a
// service with the least permissions may not do.
const movingLeases = 2 * time.Second

// leaseStorage is the disk, since `nats backup account` leaves an empty folder for
// a stream in memory, and the restore then fails on it. An embedded server is backed
// up as a directory, and starts sooner after a crash with no leases.
func (r *Registry) leaseStorage() jetstream.StorageType {
	if r.js.Conn().Opts.InProcessServer != nil {
		return jetstream.MemoryStorage
	}
	return jetstream.FileStorage
}

// MoveLeases makes the stream of leases again on the disk, if the first release
// has made it in memory. Their holders take them again, as after a server's restart.
func (r *Registry) MoveLeases(ctx context.Context) error {
	if r.leaseStorage() == jetstream.MemoryStorage {
		return nil
	}
	info, err := r.Leases().Info(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && info.Config.Storage == jetstream.FileStorage {
		return nil
	} else if err != nil {
		return err
	}
	deleting, cancel := context.WithTimeout(ctx, movingLeases)
	defer cancel()
	if err := r.js.DeleteStream(deleting, layout.Leases); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("stream %[1]s is in memory, which a backup of the account cannot restore, and deleting it failed: %[2]w; run `nats stream rm %[1]s`, and the services make it again", layout.Leases, err)
	}
	return r.ensureShared(ctx, info.Config.Replicas)
}
