// Timers is Millrace with a handler that sets a timer for each event. The tests
// build this one file against the release and against today's packages.
//
// With HOLD_TIMERS set, a timer that is due is only set again, so that every
// timer is sure to be stored when the process dies.
package main

import (
	"os"
	"strconv"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
)

const delay = time.Second

type counts struct {
	Set   int `json:"set"`
	Fired int `json:"fired"`
}

type handler struct{ hold bool }

func (handler) Handle(c *keyed.Context, n *counts, e event.Event) error {
	var fields struct{ ID int }
	if err := e.Decode(&fields); err != nil {
		return keyed.Permanent(err)
	}
	n.Set++
	c.SetTimer(strconv.Itoa(fields.ID), c.Now().Add(delay))
	return nil
}

func (h handler) HandleTimer(c *keyed.Context, n *counts, name string) error {
	if h.hold {
		c.SetTimer(name, c.Now().Add(delay))
		return nil
	}
	n.Fired++
	c.Emit(map[string]string{"timer": name})
	return nil
}

func main() { millrace.Main(keyed.Define("timers", handler{os.Getenv("HOLD_TIMERS") != ""})) }
