// Package millrace runs pipelines inside a Go program. A service calls [Create], [Serve]
// and [Get] on a connection of its own. [Main] makes the whole program the millrace
// command, which runs the same loops, with keyed handlers of its own:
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
