package main

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/keyed/keyedtest"
)

func TestRejectionsGoToTheLedgersOwnOutput(t *testing.T) {
	postings, err := os.ReadFile("postings.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	p := keyedtest.New(t, definition(slog.New(slog.NewTextHandler(&log, nil))), keyedtest.Config{Key: "account", OnMisaligned: "dead-letter"})
	p.Send(postings, `{"account":"42"}`)
	p.Rebalance(1, 4)
	if err := p.TryGroup(29, `{"account":"42","cents":9}`); err != nil {
		t.Fatal(err)
	}

	if got, _ := keyedtest.State[Account](p, "42"); got != (Account{Balance: 600, Refused: 1}) {
		t.Errorf("the account is %+v", got)
	}
	want := []string{
		`{"account":"42","rule":"overdraft","detail":"the balance is 1000","event":{"account":"42","cents":-1500}}`,
		`{"account":"42","rule":"misaligned","detail":"sent to group 29, not 13","event":{"account":"42","cents":9}}`,
	}
	if got := p.Outputs(); !slices.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
	if dead := p.DeadLetters(); len(dead) != 1 || dead[0].Data != `{"account":"42"}` {
		t.Errorf("dead letters: %+v", dead)
	}
	if !strings.Contains(log.String(), "index=1 parallelism=4 groups=32 of=128") {
		t.Errorf("the log is %q", log.String())
	}
}
