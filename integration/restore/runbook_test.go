//go:build integration

package restore

import (
	"net"
	"testing"

	"github.com/millrace/millrace/internal/testkit/pagetest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestRunbook(t *testing.T) {
	t.Parallel()
	page := pagetest.Read(t, "../../docs/runbook.md")
	for _, written := range []string{"4222", "4223", "4224"} {
		_, port, err := net.SplitHostPort(proctest.Address(t))
		if err != nil {
			t.Fatal(err)
		}
		page = page.Replace(t, "start_nats "+written+"\n", "start_nats "+port+"\n")
	}
	page.Run(t, pagetest.Install(t, proctest.NewShell(t), "millrace", "nats-server"))
}
