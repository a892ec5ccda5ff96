// Tally is Millrace with the handler whose state and outputs the oracle can check.
package main

import (
	"github.com/millrace/millrace"
	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/testkit/oracle"
	"github.com/millrace/millrace/keyed"
)

type handler struct{}

func (handler) Handle(c *keyed.Context, tally *oracle.Tally, e event.Event) error {
	var fields oracle.Event
	if err := e.Decode(&fields); err != nil {
		return keyed.Permanent(err)
	}
	c.Emit(tally.Apply(fields))
	return nil
}

func main() { millrace.Main(keyed.Define("tally", handler{})) }
