package cli

import (
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// quotedCommand finds a command in a message: its name, and then its arguments.
var quotedCommand = regexp.MustCompile("`millrace ([a-z-]+)([^`\n]*)`")

// where is the flags, if any are needed, with which another command finds the pipeline.
func (a *app) where() (flags string) {
	switch n := a.nats; {
	case n.Embedded() && n.DataDir != defaultDataDir:
		flags = " --data-dir " + spec.Quote(n.DataDir)
	case strings.Contains(n.Server, "@") && n.Server != os.Getenv("NATS_URL"):
		flags = " --server URL" // it holds credentials
	case n.Server != "" && n.Server != os.Getenv("NATS_URL"):
		flags = " --server " + n.Server
	case n.Context != "" && n.Context != os.Getenv("NATS_CONTEXT"):
		flags = " --context " + n.Context
	}
	if a.nats.Domain != "" {
		flags += " --js-domain " + a.nats.Domain
	}
	return flags
}

// located makes the commands that a message quotes reach the NATS that this one did.
// Whoever stored a halt cannot know how its reader connects.
func (a *app) located(message string) string {
	where := a.where()
	if where == "" || a.command == nil || a.command.Flags().Lookup("server") == nil {
		return message
	}
	return quotedCommand.ReplaceAllStringFunc(message, func(quoted string) string {
		parts := quotedCommand.FindStringSubmatch(quoted)
		if !connects(a.command.Root(), parts[1]) || strings.Contains(parts[2], where) || strings.Contains(parts[2], "--server") {
			return quoted
		}
		return strings.TrimSuffix(quoted, "`") + where + "`"
	})
}

func connects(root *cobra.Command, name string) bool {
	cmd, _, err := root.Find([]string{name})
	return err == nil && cmd.Flags().Lookup("server") != nil
}
