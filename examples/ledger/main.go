// Ledger is Millrace with a handler that guards a rule of its domain, and sends overdrafts and
// misaligned postings to a dead-letter output of its own.
//
//	go run ./examples/ledger run examples/ledger/postings.jsonl --name ledger --key account --handler ledger \
//		--skip-shuffle --on-misaligned dead-letter
//	go run ./examples/ledger state ledger
package main

import (
	"log/slog"

	"github.com/millrace/millrace"
)

func main() { millrace.Main(definition(slog.Default())) }
