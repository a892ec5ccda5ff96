package control_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestLeasesWorkAfterALoneServerRestarts(t *testing.T) {
	n := natstest.Start(t)
	p := controltest.Create(t, n.JetStream(), both())
	n.Restart(0)
	subject := p.Leases().Subject("leader")
	lease, err := p.Leases().TryAcquire(t.Context(), subject, []byte("me"))
	check(t, err)
	defer lease.Release()
	n.Restart(0)
	natstest.Eventually(t, "the lease to be held again", func() bool {
		holders, err := p.Leases().Holders(t.Context(), subject)
		return err == nil && string(holders[subject]) == "me"
	})
}

func TestDeleteFreesAFullAccount(t *testing.T) {
	n := natstest.Start(t)
	check(t, n.Servers[0].GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
		"": {MaxMemory: -1, MaxStore: 16 << 10, MaxStreams: -1, MaxConsumers: -1},
	}))
	p := controltest.Create(t, n.JetStream(), both())
	for err := error(nil); err == nil; {
		_, err = p.In().Publish(t.Context(), streams.Message{Subject: p.In().Subject(), Data: []byte("{}")})
	}
	check(t, p.Registry().Delete(t.Context(), "p"))
	if _, err := p.Registry().Get(t.Context(), "p"); !errors.Is(err, control.ErrNotFound) {
		t.Fatalf("get gave %v", err)
	}
}

func TestAMalformedHeaderInTheSourceIsNoDamage(t *testing.T) {
	n := natstest.Start(t)
	p := controltest.Create(t, n.JetStream(), both())
	conn, err := net.Dial("tcp", n.Servers[0].Addr().String())
	check(t, err)
	defer conn.Close()
	const header = "NATS/1.0\r\nno colon\r\n\r\n"
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB millrace.p.in %d %d\r\n%s{}\r\n", len(header), len(header)+2, header)
	check(t, err)
	natstest.Eventually(t, "the message", func() bool {
		seq, _, err := p.Source.Probe(t.Context(), 1)
		check(t, err)
		return seq == 1
	})
	check(t, p.End(t.Context(), 0))
	if got, err := readSource(t, p, 0); err != nil || strings.Join(got, " ") != "{}" {
		t.Fatalf("read %q, %v", got, err)
	}
}

func TestRunsThatRaceToCreateDoNotMixTheirInputs(t *testing.T) {
	registry := controltest.Registry(t, natstest.Start(t).JetStream())
	_, err := registry.Create(t.Context(), control.Draft{Spec: both(), Inputs: "monday"})
	check(t, err)
	if _, err := registry.Create(t.Context(), control.Draft{Spec: both(), Inputs: "tuesday"}); err == nil {
		t.Fatal("other input got the same pipeline")
	}
}
