// Package cli is the commands, a file for each. It only parses and prints:
// results go to standard output, logs and progress to standard error, and every
// failure is one message and an exit code. Package run does the work.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/keyed"
)

const (
	exitFailed = 1
	exitUsage  = 2
	exitFound  = 3
)

// errFound ends a check that has found a problem, and has printed it.
var errFound = errors.New("the check found a problem")

// app is one invocation.
type app struct {
	stdin  io.Reader
	stdout io.Writer
	stderr *console

	nats    service.NATS
	host    run.Host
	json    bool
	command *cobra.Command // that runs
	started bool           // the command line was accepted
}

// Main runs the command that the process's arguments name, and returns its exit code.
func Main(handlers ...keyed.Definition) int {
	a := newApp(handlers)
	root := &cobra.Command{
		Use:   "millrace",
		Short: "Exactly-once files and keyed state on NATS JetStream",
		Long: `Millrace writes each event exactly once to files in a directory or on S3, and
applies it exactly once to its key's state. It needs NATS JetStream, and has one built in.

Every flag can also be set as a variable: --data-dir is MILLRACE_DATA_DIR.
Exit codes: 0 done, 1 failed, 2 bad usage or spec, 3 a check found a problem.`,
		Example: `  millrace run events.jsonl --to out --destination 'type={type}' --compression gzip
  millrace run events.jsonl --name totals --key user --aggregate 'count,sum(amount)'
  millrace state totals`,
	}
	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Pipelines:", a.runCommand(), a.createCommand(), a.updateCommand(), a.applyCommand(), a.publishCommand(), a.replayCommand(), a.skipCommand(), a.setCommand(), a.exportCommand(), a.endCommand(), a.waitCommand(), a.pauseCommand(), a.resumeCommand(), a.compactCommand(), a.rebuildCommand(), a.deleteCommand())
	group("Looking:", a.statusCommand(), a.specCommand(), a.dashboardCommand(), a.stateCommand(), a.outputsCommand(), a.deadLettersCommand())
	group("Checks:", a.verifyCommand(), a.auditCommand(), a.keyGroupCommand(), a.probeCommand())
	group("Services:", a.serviceCommand(control.Writer), a.serviceCommand(control.Finalizer), a.serviceCommand(control.KeyedWorker))
	return a.execute(root)
}

// Service runs one service as the whole program, and returns its exit code.
func Service(role string) int {
	a := newApp(nil)
	return a.execute(a.serviceCommand(role))
}

func newApp(handlers []keyed.Definition) *app {
	return &app{stdin: os.Stdin, stdout: os.Stdout, stderr: newConsole(os.Stderr), host: run.Host{Handlers: handlers}}
}

func (a *app) execute(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	service.LimitMemory()

	root.Version, root.SilenceErrors, root.SilenceUsage = run.Version(), true, true
	logs := addLogFlags(root.PersistentFlags())
	var profiles profiler
	root.PersistentFlags().StringVar(&profiles.prefix, "pprof-to", "", "write CPU and heap profiles to files that start with this `prefix`")
	root.PersistentFlags().Lookup("pprof-to").Hidden = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		a.command = cmd
		if err := errors.Join(readEnvironment(cmd.Flags(), &a.nats), cmd.ValidateRequiredFlags(), a.host.Check()); err != nil {
			return err
		}
		log, err := logs.logger(a.stderr, a.located)
		cmd.SetContext(log.WithContext(cmd.Context()))
		a.host.Targets.NoSync, a.started = a.nats.NoSync, err == nil
		if err != nil {
			return err
		}
		warnOfRepeats(cmd, os.Args[1:])
		return profiles.start()
	}
	cmd, err := root.ExecuteContextC(ctx)
	err = errors.Join(err, profiles.stop())
	a.stderr.clearBar()
	_, mistake := errors.AsType[*spec.Error](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errFound):
		return exitFound
	case !a.started:
		fmt.Fprintf(a.stderr, "%s: %v\nSee '%s --help'.\n", root.Name(), withoutLogins(err.Error()), cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted; run the same command again to go on from here")
	}
	fmt.Fprintf(a.stderr, "%s: %s\n", root.Name(), printable(withoutLogins(a.located(err.Error()))))
	if mistake || errors.Is(err, input.ErrUnreadable) {
		return exitUsage
	}
	return exitFailed
}

// withoutLogins takes users and passwords out of the URLs in a message, which
// may quote one that was given in the wrong place.
func withoutLogins(message string) string {
	return regexp.MustCompile(`://[^\s/]*@|://[^\s/]*:\S*@`).ReplaceAllString(message, "://...@")
}

// usage marks an error as the user's to mend, for exit code 2.
func usage(err error) error {
	if err == nil {
		return nil
	}
	return &spec.Error{Err: err}
}
