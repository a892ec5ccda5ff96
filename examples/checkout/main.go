// Checkout is Millrace with a handler that reminds customers of carts they left for half an hour,
// by the events' own times.
// It is fed by event types of the shop's own, as plain JSON or as CloudEvents.
//
//	go run ./examples/checkout run examples/checkout/events.jsonl --name carts --key customer --handler checkout --time at
//	go run ./examples/checkout outputs carts
package main

import "github.com/millrace/millrace"

func main() { millrace.Main(definition()) }
