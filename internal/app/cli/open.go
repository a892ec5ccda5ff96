package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/pipeline/control"
)

func (a *app) connect(ctx context.Context) (*service.Connection, error) {
	return service.Connect(ctx, a.nats, "millrace")
}

func (a *app) noDataDir() bool {
	_, err := os.Stat(a.nats.DataDir)
	return a.nats.Embedded() && errors.Is(err, os.ErrNotExist)
}

// connectExisting is connect for a command that makes no data directory.
func (a *app) connectExisting(ctx context.Context) (*service.Connection, error) {
	if a.noDataDir() {
		return nil, fmt.Errorf("there is no data directory %s; give the --server or the --data-dir that has the pipeline", a.nats.DataDir)
	}
	return a.connect(ctx)
}

// onPipeline makes a command's RunE from a function of the pipeline that its
// first argument names, and of the other arguments.
func (a *app) onPipeline(do func(ctx context.Context, p *control.Pipeline, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		conn, err := a.connectExisting(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		p, err := conn.Get(ctx, args[0])
		if errors.Is(err, control.ErrNotFound) {
			return fmt.Errorf("%w; %s", err, knownPipelines(ctx, conn.Registry))
		} else if err != nil {
			return err
		}
		return do(ctx, p, args[1:])
	}
}

func knownPipelines(ctx context.Context, registry *control.Registry) string {
	const most = 10
	pipelines, _ := registry.List(ctx)
	if len(pipelines) == 0 || len(pipelines) > most {
		return "`millrace status` lists the pipelines, and `millrace create` makes one"
	}
	var names []string
	for _, p := range pipelines {
		names = append(names, p.Spec.Name)
	}
	return "the pipelines here are " + strings.Join(names, ", ")
}

// printResult prints a command's result as JSON or, with text, for a person.
func printResult[T any](a *app, result T, text func(io.Writer)) error {
	if a.json {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	var out strings.Builder
	text(&out)
	_, err := io.WriteString(a.stdout, printable(out.String()))
	return err
}

// counted writes "1 file" or "2,000 files".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
