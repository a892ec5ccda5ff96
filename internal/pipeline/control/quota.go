package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

const (
	codeMaxStreams       jetstream.ErrorCode = 10027
	codeNoStorage        jetstream.ErrorCode = 10047
	codeMaxBytesRequired jetstream.ErrorCode = 10113
)

// Where an account requires max_bytes, a stream gets some of the parts into which
// the unreserved quota is divided. A pipeline with both stages takes about a third.
const (
	quotaParts     = 64
	mostPartBytes  = 128 << 20
	leastPartBytes = 64 << 10
)

// partsOf weighs a stream by how much can wait in it.
func partsOf(stream string) int64 {
	switch stream[strings.LastIndexByte(stream, '_')+1:] {
	case "IN":
		return 8
	case "SHUFFLE", "STATE":
		return 4
	case "META", "OUT":
		return 2
	}
	return 1
}

func refusal(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// createStream makes a stream, unless it exists, within the account's limits.
func (r *Registry) createStream(ctx context.Context, config jetstream.StreamConfig) error {
	create := func() error {
		doing := fmt.Sprintf("creating stream %s on %s", config.Name, strings.Join(config.Subjects, ", "))
		return streams.Retry(ctx, doing, func(ctx context.Context) error {
			_, err := r.js.CreateStream(ctx, config)
			if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
				return nil
			}
			return err
		})
	}
	err := create()
	if refusal(err) == codeMaxBytesRequired {
		err = r.createWithMaxBytes(ctx, &config, create)
	}
	if refusal(err) == codeMaxStreams {
		return fmt.Errorf("%w; raise the account's max_streams: Millrace needs 2 streams, and about 4 more for each stage of a pipeline", err)
	}
	return err
}

func (r *Registry) createWithMaxBytes(ctx context.Context, config *jetstream.StreamConfig, create func() error) error {
	var account *jetstream.AccountInfo
	err := streams.Retry(ctx, "reading the account's limits", func(ctx context.Context) (err error) {
		account, err = r.js.AccountInfo(ctx)
		return err
	})
	if err != nil {
		return err
	}
	// A tier counts a stream's bytes once, and an account without tiers for each replica.
	tier, copies := account.Tier, int64(max(config.Replicas, 1))
	if t, tiered := account.Tiers["R"+strconv.FormatInt(copies, 10)]; tiered {
		tier, copies = t, 1
	}
	quota, reserved, most := tier.Limits.MaxStore, tier.ReservedStore, tier.Limits.StoreMaxStreamBytes
	if config.Storage == jetstream.MemoryStorage {
		quota, reserved, most = tier.Limits.MaxMemory, tier.ReservedMemory, tier.Limits.MemoryMaxStreamBytes
	}
	part := int64(mostPartBytes)
	if quota >= 0 {
		part = min(part, (quota-int64(reserved))/copies/quotaParts)
	}
	config.Discard = jetstream.DiscardNew // or the limit would remove what is stored
	// The server has a quota too, which it does not show.
	for part = max(part, leastPartBytes); ; part /= 4 {
		if config.MaxBytes = part * partsOf(config.Name); most > 0 {
			config.MaxBytes = min(config.MaxBytes, most)
		}
		if err = create(); refusal(err) != codeNoStorage {
			return err
		} else if part/4 < leastPartBytes {
			return fmt.Errorf("%w; the account has max_bytes_required, and its streams have reserved its quota: raise max_file", err)
		}
	}
}
