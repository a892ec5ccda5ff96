package main

import (
	"errors"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
)

// Order is an event.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Points   int64  `json:"points"`
}

// Account is the state of one customer.
type Account struct {
	Orders    int   `json:"orders"`
	Available int64 `json:"available"`
	// Held has the points of the orders that can still be returned, by ID.
	Held map[string]int64 `json:"held,omitempty"`
}

// Receipt is emitted for each order.
type Receipt struct {
	Order
	Number int `json:"number"` // among the customer's orders
}

// accounts holds each order's points for a while, and then makes them available.
type accounts struct{ hold time.Duration }

func (h accounts) Handle(c *keyed.Context, a *Account, e event.Event) error {
	var order Order
	if err := e.Decode(&order); err != nil {
		return keyed.Permanent(err)
	} else if order.ID == "" {
		return keyed.Permanent(errors.New("the order has no id"))
	}
	if a.Held == nil {
		a.Held = map[string]int64{}
	}
	a.Orders++
	a.Held[order.ID] += order.Points
	c.SetTimer(order.ID, c.Now().Add(h.hold))
	c.Emit(Receipt{order, a.Orders})
	return nil
}

func (accounts) HandleTimer(_ *keyed.Context, a *Account, id string) error {
	a.Available += a.Held[id]
	delete(a.Held, id)
	return nil
}
