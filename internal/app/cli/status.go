package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

const (
	clearScreen   = "\x1b[H\x1b[J"
	shortestWatch = 100 * time.Millisecond
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Say whether pipelines keep up, and if not, why",
		Long: `Status shows each stage's lag and rate, what it waits for, who owns which key groups, dead letters
by cause, and a halt with its remedy. It exits 0 whatever it finds; to fail on a halt, use wait.`,
		Example: `  millrace status
  millrace status orders --watch
  millrace status --json | jq '.pipelines[] | {name, health}'`,
		Args: arguments(0, 1),
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing it; with --json, one line each time")
	interval := cmd.Flags().Duration("interval", time.Second, "time between the readings of --watch")
	a.addJSONFlag(cmd)
	a.addNATSFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		ctx := cmd.Context()
		if *interval < shortestWatch {
			return spec.Errorf("--interval %s: give at least %s", *interval, shortestWatch)
		}
		conn, err := a.connectExisting(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		report, err := status.Read(ctx, conn.Registry, names...)
		if err != nil {
			return err
		}
		if *watch {
			return a.watchStatus(ctx, conn.Registry, report, *interval, names)
		}
		return a.printStatus(report)
	}
	return cmd
}

func (a *app) printStatus(report *status.Report) error {
	report.Locate(a.located)
	return printResult(a, report, func(w io.Writer) {
		var text strings.Builder
		_ = report.WriteText(&text) // it is a buffer
		fmt.Fprint(w, a.located(text.String()))
	})
}

// watchStatus outlasts outages. It ends when interrupted, or when a named pipeline is deleted.
func (a *app) watchStatus(ctx context.Context, registry *control.Registry, report *status.Report, interval time.Duration, names []string) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		if report != nil {
			if err := a.printReading(report, interval); err != nil {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		var err error
		if report, err = status.Read(ctx, registry, names...); errors.Is(err, control.ErrNotFound) {
			return err
		} else if err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot read the status; trying again")
		}
	}
}

// printReading prints one reading of --watch: over the last on a terminal, and else below it.
func (a *app) printReading(report *status.Report, interval time.Duration) error {
	if a.json {
		return a.printStatus(report)
	}
	at := report.Time.Local().Format(time.TimeOnly)
	file, isFile := a.stdout.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		fmt.Fprintf(a.stdout, "--- %s\n", at)
		return a.printStatus(report)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s, every %s; Ctrl-C ends it\n\n", at, interval)
	_ = report.WriteText(&out) // out is a buffer
	text := printable(a.located(out.String()))
	if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 && height > 2 {
		text = fitScreen(text, width, height)
	}
	_, err := io.WriteString(a.stdout, clearScreen+text)
	return err
}

// fitScreen leaves out the last lines of a text whose first, with the verdict,
// would scroll off the screen. The cursor takes the bottom row.
func fitScreen(text string, width, height int) string {
	rows, fits := 0, 0
	for line := range strings.Lines(text) {
		if rows += 1 + max(0, utf8.RuneCountInString(line)-2)/width; rows < height-1 {
			fits += len(line)
		}
	}
	if rows < height {
		return text
	}
	return fmt.Sprintf("%s(%d more lines do not fit)\n", text[:fits], strings.Count(text[fits:], "\n"))
}
