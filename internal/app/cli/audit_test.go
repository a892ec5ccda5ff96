package cli

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/state/guard"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/partition"
)

func TestAnAuditDoesNotPassRecordsThatAreStillInAFile(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	js := natstest.Start(t).JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"in"}})
	must(err)
	m := &streams.Message{Header: nats.Header{}, Data: []byte(`{"k":1}`)}
	source.Refer(m, 0, 1)
	_, err = js.PublishMsg(t.Context(), &nats.Msg{Subject: "in", Header: m.Header, Data: m.Data})
	must(err)
	audit, err := guard.NewAudit("k", partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 2})
	must(err)
	if err := auditStream(t.Context(), streams.Bind(js, "S"), nil, audit); err == nil || !strings.Contains(err.Error(), "nothing to audit") {
		t.Errorf("got %v, want a refusal", err)
	}
}
