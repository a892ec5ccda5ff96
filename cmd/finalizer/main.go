// Command finalizer is `millrace finalizer` as a program of its own.
package main

import (
	"os"

	"github.com/millrace/millrace/internal/app/cli"
)

func main() { os.Exit(cli.Service("finalizer")) }
