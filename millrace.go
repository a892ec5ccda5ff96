// Package millrace makes a Go program into the millrace command, with keyed
// handlers of its own:
//
//	func main() {
//		millrace.Main(keyed.Define("sessions", Sessions{}))
//	}
package millrace

import (
	"os"

	"github.com/millrace/millrace/internal/app/cli"
	"github.com/millrace/millrace/keyed"
)

// Main runs the command that the program's arguments name, and exits. The
// commands run and keyed-worker serve the given handlers too.
func Main(handlers ...keyed.Definition) { os.Exit(cli.Main(handlers...)) }
