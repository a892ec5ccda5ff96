package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
)

// maxCents bounds a posting and a balance, far from where an int64 overflows.
const maxCents = 1e15

// Posting moves money into an account or, if negative, out of it.
type Posting struct {
	Cents *int64 `json:"cents"`
}

// Account is the state of one account.
type Account struct {
	Balance int64 `json:"balance"`
	Refused int   `json:"refused"`
}

// Rejection is the ledger's own dead letter. As an output it is delivered exactly once, and a
// pipeline created with --from can write it to files.
type Rejection struct {
	Account string          `json:"account"`
	Rule    string          `json:"rule"`
	Detail  string          `json:"detail"`
	Event   json.RawMessage `json:"event"`
}

type ledger struct{ log *slog.Logger }

func definition(log *slog.Logger) keyed.Definition { return keyed.Define("ledger", ledger{log}) }

// Handle is the domain's guard: no account goes below zero.
func (ledger) Handle(c *keyed.Context, a *Account, e event.Event) error {
	var p Posting
	if err := e.Decode(&p); err != nil {
		return keyed.Permanent(err)
	}
	if p.Cents == nil || *p.Cents < -maxCents || *p.Cents > maxCents-a.Balance {
		return keyed.Permanent(errors.New("cents is missing or out of range"))
	}
	if a.Balance+*p.Cents < 0 {
		a.Refused++
		c.Emit(Rejection{Account: c.Key(), Rule: "overdraft", Detail: fmt.Sprintf("the balance is %d", a.Balance), Event: e.Data})
		return nil
	}
	a.Balance += *p.Cents
	return nil
}

// HandleMisaligned sends what the partition guard stops the same way.
func (ledger) HandleMisaligned(out *keyed.Output, m keyed.Misaligned, e event.Event) error {
	detail := fmt.Sprintf("sent to group %d, not %d", m.Arrived, m.Belongs)
	out.Emit(Rejection{Account: m.Key, Rule: "misaligned", Detail: detail, Event: e.Data})
	return nil
}

func (l ledger) HandleAssignment(a keyed.Assignment) {
	l.log.Info("ledger assigned", "index", a.Index, "parallelism", a.Parallelism, "groups", len(a.Groups), "of", a.KeyGroups)
}
