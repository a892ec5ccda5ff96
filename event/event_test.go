package event_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/event"
)

func ExampleEvent_Field() {
	e := event.Event{Subject: "orders.eu", Data: []byte(`{"type":"placed","user":{"name":"Zo\u00eb"},"note":null}`)}
	fmt.Println(e.Type())
	fmt.Println(e.Field("user.name"))
	fmt.Println(e.Field("subject:2"))
	_, ok := e.Field("note")
	fmt.Println(ok)
	// Output:
	// placed
	// Zoë true
	// eu true
	// false
}

func TestEveryFormReadsAlike(t *testing.T) {
	for name, e := range map[string]event.Event{
		"plain":      {Data: []byte(`{"type":"placed","amount":1.5e1}`)},
		"structured": {Data: []byte(`{"specversion":"1.0","type":"placed","data":{"amount":1.5e1}}`)},
		"base64":     {Data: []byte(`{"specversion":"1.0","type":"placed","data_base64":"eyJhbW91bnQiOjE1fQ=="}`)},
		"binary":     {Data: []byte(`{"amount":15}`), Header: map[string][]string{"ce-specversion": {"1.0"}, "ce-type": {"placed"}}},
	} {
		var order struct{ Amount float64 }
		if err := e.Decode(&order); err != nil || order.Amount != 15 {
			t.Errorf("%s: decoded %+v, %v", name, order, err)
		}
		if amount, err := e.Number("amount"); err != nil || amount != "15" || e.Type() != "placed" {
			t.Errorf("%s: type %q, amount %q, %v", name, e.Type(), amount, err)
		}
	}
}

func TestText(t *testing.T) {
	e := event.Event{Data: []byte(`GET "/"`), Text: true}
	var got struct{ Line string }
	if err := e.Decode(&got); err != nil || got.Line != `GET "/"` {
		t.Errorf("decoded %+v, %v", got, err)
	}
}

func TestWhatCannotBeRead(t *testing.T) {
	for _, data := range []string{`{"amount":1`, `{"specversion":"1.0"}`, `{"amount":"many"}`} {
		e := event.Event{Data: []byte(data)}
		if amount, err := e.Number("amount"); err == nil {
			t.Errorf("the amount in %s is %q", data, amount)
		}
		var order struct{ Amount float64 }
		if err := e.Decode(&order); err == nil {
			t.Errorf("%s decoded as %+v", data, order)
		}
	}
}
