package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
)

const (
	patience = 30 * time.Minute
	keptFor  = 7 * 24 * time.Hour
)

// ItemAdded is the data of a shop.item.added event.
type ItemAdded struct {
	SKU   string `json:"sku"`
	Cents int64  `json:"cents"`
}

// Cart is the state of one customer.
type Cart struct {
	SKUs  []string `json:"skus"`
	Cents int64    `json:"cents"`
	// Touched is the time of the latest item, in whatever order the events came.
	Touched time.Time `json:"touched"`
}

// Reminder is emitted for a cart that was left alone.
type Reminder struct {
	Customer string `json:"customer"`
	Cart
}

type carts struct{}

func definition() keyed.Definition { return keyed.Define("checkout", carts{}, keyed.TTL(keptFor)) }

func (carts) Handle(c *keyed.Context, cart *Cart, e event.Event) error {
	switch kind := e.Type(); kind {
	case "shop.item.added":
		var item ItemAdded
		if err := e.Decode(&item); err != nil {
			return keyed.Permanent(err)
		}
		if item.SKU == "" {
			return keyed.Permanent(errors.New("the item has no sku"))
		}
		cart.SKUs = append(cart.SKUs, item.SKU)
		cart.Cents += item.Cents
		if e.Time.After(cart.Touched) {
			cart.Touched = e.Time
		}
		c.SetEventTimer("remind", cart.Touched.Add(patience))
	case "shop.order.placed":
		c.CancelTimer("remind")
		c.Delete()
	default:
		return keyed.Permanent(fmt.Errorf("unknown event type %q", kind))
	}
	return nil
}

func (carts) HandleTimer(c *keyed.Context, cart *Cart, _ string) error {
	c.Emit(Reminder{Customer: c.Key(), Cart: *cart})
	return nil
}
