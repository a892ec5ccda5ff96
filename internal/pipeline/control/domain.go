package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/layout"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// domainPatience is how long another domain has to answer, across its leaf link.
const domainPatience = 500 * time.Millisecond

// CheckAlone refuses a JetStream domain whose subjects reach a Millrace in another.
// A domain separates only the API: each would store, and acknowledge, the other's writes.
func (r *Registry) CheckAlone(ctx context.Context) error {
	var domain string
	err := streams.Retry(ctx, "asking for the JetStream domain", func(ctx context.Context) error {
		account, err := r.js.AccountInfo(ctx)
		if err == nil {
			domain = account.Domain
		}
		return err
	})
	if err != nil || domain == "" {
		return err
	}
	answers, err := r.countRegistries(ctx)
	if err != nil || answers == 0 {
		return err
	}
	// Only now, since another process may be making this domain's own.
	if _, err = r.stream.Info(ctx); err == nil && answers == 1 {
		return nil
	} else if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	return spec.Errorf("another JetStream domain of this account has Millrace too, and would share the subjects millrace.> with domain %s; "+
		"use that one with --js-domain, or put millrace.> in the leaf link's deny_imports and deny_exports", domain)
}

// countRegistries sends what every stream of specs takes, and refuses.
func (r *Registry) countRegistries(ctx context.Context) (answers int, err error) {
	conn := r.js.Conn()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return 0, fmt.Errorf("looking for other JetStream domains: %w", err)
	}
	defer replies.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
	probe := &nats.Msg{Subject: layout.SpecSubject("_"), Reply: replies.Subject, Header: nats.Header{jetstream.ExpectedStreamHeader: {"-"}}}
	if err := conn.PublishMsg(probe); err != nil {
		return 0, fmt.Errorf("looking for other JetStream domains: %w", err)
	}
	waiting, cancel := context.WithTimeout(ctx, domainPatience)
	defer cancel()
	for ; answers < 2; answers++ {
		if _, err := replies.NextMsgWithContext(waiting); err != nil {
			break // time is up, or nobody listens
		}
	}
	return answers, ctx.Err()
}
