// Package wire holds what the shuffle and the keyed workers must agree on:
// the packs that go from one to the other, the reports that come back, the
// dead-letter entries that both write, and the trigger of their rounds.
//
// Every format starts with its version. Decoding checks each length against the
// bytes that are there, so damage is an error and never a panic.
package wire
