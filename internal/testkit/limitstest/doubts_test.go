package limitstest

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestCreateHoldsAStreamsFirstRecordsAgainstTheSpec(t *testing.T) {
	r := newRig(t)
	r.stream(jetstream.StreamConfig{})
	r.send("orders.new", 1, 3)
	r.says(r.start("create totals --stream ORDERS --key id --aggregate sum(Id)").Want(0).Stderr(), "no `Id`; the records have `id`")
}
