package main

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed/keyedtest"
)

func TestOnlyAnAbandonedCartGetsAReminder(t *testing.T) {
	events, err := os.ReadFile("events.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	p := keyedtest.New(t, definition(), keyedtest.Config{Key: "customer", Time: "at", Lateness: time.Minute})
	p.Send(events)
	p.Advance(patience - time.Minute) // the last event came two minutes after ann's last item
	if got := p.Outputs(); len(got) > 0 {
		t.Fatalf("reminded early: %s", got)
	}
	p.Restart()
	p.Advance(keptFor)
	if got, want := p.Outputs(), []string{`{"customer":"ann","skus":["teapot","cup"],"cents":3050,"touched":"2025-12-31T10:05:00Z"}`}; !slices.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
	if cart, ok := keyedtest.State[Cart](p, "ann"); ok {
		t.Errorf("%+v outlived its TTL", cart)
	}
}

func TestCloudEventsAndUnknownTypes(t *testing.T) {
	p := keyedtest.New(t, definition(), keyedtest.Config{Key: "ce:subject"})
	for _, kind := range []string{"shop.item.added", "shop.item.juggled"} {
		p.Send(event.Event{
			Header: map[string][]string{"ce-specversion": {"1.0"}, "ce-id": {kind}, "ce-source": {"shop"}, "ce-type": {kind}, "ce-subject": {"ann"}},
			Data:   []byte(`{"sku":"cup","cents":650}`),
		})
	}
	if cart, _ := keyedtest.State[Cart](p, "ann"); cart.Cents != 650 {
		t.Errorf("the cart is %+v", cart)
	}
	if dead := p.DeadLetters(); len(dead) != 1 || dead[0].Reason != `unknown event type "shop.item.juggled"` {
		t.Errorf("dead letters: %+v", dead)
	}
}
