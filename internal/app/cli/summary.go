package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/worker"
)

const topKeys, topCauses = 5, 5

// summary is what a run has done, in all its tries together.
type summary struct {
	Pipeline string `json:"pipeline"`
	// Unchanged says that an earlier run had finished the work.
	Unchanged bool          `json:"unchanged"`
	Seconds   float64       `json:"seconds"`
	Files     *filesSummary `json:"files,omitempty"`
	Keyed     *keyedSummary `json:"keyed,omitempty"`
}

type stageSummary struct {
	Records     int64            `json:"records"`
	DeadLetters int64            `json:"dead_letters"`
	Causes      map[string]int64 `json:"causes,omitempty"`
}

type filesSummary struct {
	stageSummary
	To           string `json:"to"`
	Files        int64  `json:"files"`
	Bytes        int64  `json:"bytes"`
	Destinations int    `json:"destinations"`
}

type keyedSummary struct {
	stageSummary
	Keys    int64          `json:"keys"`
	Dropped int64          `json:"dropped"`
	Outputs int64          `json:"outputs"`
	Top     []engine.Entry `json:"top"`
}

// summarize prints the summary, and fails if a stage could use no record.
func (r *run) summarize(ctx context.Context, p *control.Pipeline, unchanged bool, took time.Duration) (err error) {
	s := summary{Pipeline: r.spec.Name, Unchanged: unchanged, Seconds: took.Seconds()}
	if r.spec.HasFiles() {
		if s.Files, err = summarizeFiles(ctx, p, r.target); err != nil {
			return err
		}
	}
	if r.spec.HasKeyed() {
		if s.Keyed, err = summarizeKeyed(ctx, p); err != nil {
			return err
		}
	}
	if err := printResult(r.app, s, func(w io.Writer) { s.print(w, r.where()) }); err != nil {
		return err
	}
	if f := s.Files; f != nil && f.Records == 0 && f.DeadLetters > 0 {
		return fmt.Errorf("no record reached the files: all %s are dead letters%s", humanize.Comma(f.DeadLetters), f.mainCause())
	}
	if k := s.Keyed; k != nil && k.Records == 0 && k.DeadLetters+k.Dropped > 0 {
		return fmt.Errorf("no record reached the keyed state: all %s are dead letters or dropped%s", humanize.Comma(k.DeadLetters+k.Dropped), k.mainCause())
	}
	return nil
}

// where is the flag, if any is needed, with which another command finds the pipeline.
func (r *run) where() string {
	switch n := r.nats; {
	case n.Embedded() && n.DataDir != defaultDataDir:
		return " --data-dir " + n.DataDir
	case n.Server != "" && n.Server != os.Getenv("NATS_URL"):
		if strings.Contains(n.Server, "@") {
			return " --server URL" // it holds credentials
		}
		return " --server " + n.Server
	case n.Context != "" && n.Context != os.Getenv("NATS_CONTEXT"):
		return " --context " + n.Context
	}
	return ""
}

func summarizeFiles(ctx context.Context, p *control.Pipeline, t *target.Target) (*filesSummary, error) {
	written, err := target.Summarize(ctx, t)
	var progress control.Progress
	if err == nil && p != nil {
		progress, err = p.Progress(ctx, control.Files)
	}
	return &filesSummary{
		stageSummary{written.Records, max(written.DeadLetters, progress.DeadLetters), progress.Causes},
		t.Location.String(), written.Files, written.Bytes, written.Destinations,
	}, err
}

func summarizeKeyed(ctx context.Context, p *control.Pipeline) (*keyedSummary, error) {
	progress, err := p.Progress(ctx, control.Keyed)
	if err != nil {
		return nil, err
	}
	top, err := worker.Top(ctx, p, topKeys)
	return &keyedSummary{stageSummary{progress.Records, progress.DeadLetters, progress.Causes}, progress.Keys, progress.Dropped, progress.Outputs, top}, err
}

func (s summary) print(w io.Writer, where string) {
	if s.Unchanged {
		fmt.Fprintf(w, "Pipeline %s had finished already; nothing has changed.\n", s.Pipeline)
	} else {
		fmt.Fprintf(w, "Pipeline %s finished in %.1fs.\n", s.Pipeline, s.Seconds)
	}
	if f := s.Files; f != nil {
		fmt.Fprintf(w, "Files: %s in %s (%s, %s) under %s\n", counted(f.Records, "record"), counted(f.Files, "file"),
			humanize.IBytes(uint64(f.Bytes)), counted(int64(f.Destinations), "destination"), f.To)
		f.printDeadLetters(w, s.Pipeline+where)
	}
	if k := s.Keyed; k != nil {
		fmt.Fprintf(w, "State: %s in %s; see `millrace state %s`\n", counted(k.Records, "record"), counted(k.Keys, "key"), s.Pipeline+where)
		for _, entry := range k.Top {
			fmt.Fprintf(w, "  %.60s  %.200s\n", entry.Key, entry.State)
		}
		if k.Outputs > 0 {
			fmt.Fprintf(w, "  %s on millrace.%s.out.*\n", counted(k.Outputs, "output"), s.Pipeline)
		}
		if k.Dropped > 0 {
			fmt.Fprintf(w, "  %s dropped\n", counted(k.Dropped, "misaligned record"))
		}
		k.printDeadLetters(w, s.Pipeline+where)
	}
}

func (s stageSummary) printDeadLetters(w io.Writer, pipeline string) {
	if s.DeadLetters == 0 {
		fmt.Fprintln(w, "  no dead letters")
		return
	}
	fmt.Fprintf(w, "  %s; see `millrace dead-letters %s`\n", counted(s.DeadLetters, "dead letter"), pipeline)
	for _, cause := range s.commonest(topCauses) {
		fmt.Fprintf(w, "  %8s  %s\n", humanize.Comma(s.Causes[cause]), cause)
	}
}

func (s stageSummary) commonest(n int) []string {
	causes := slices.SortedFunc(maps.Keys(s.Causes), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.Causes[b], s.Causes[a]), cmp.Compare(a, b))
	})
	return causes[:min(len(causes), n)]
}

func (s stageSummary) mainCause() string {
	if len(s.Causes) == 0 {
		return ""
	}
	return " (" + s.commonest(1)[0] + ")"
}
