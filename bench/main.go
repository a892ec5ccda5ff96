// Command bench measures Millrace beside its bare limits and its peers, checks
// every output, and prints Markdown tables. It needs Linux, for /proc.
//
//	go run ./bench [flags] [JOB[/SIDE]...]
//
// A job is a list of sides, which take turns on the same generated data, and a
// list of figures, which hold the sides' medians against targets. A wrong output
// fails the command; a missed target does not. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const module = "github.com/millrace/millrace"

// A job is one comparison.
type job struct {
	name, title string
	sides       []side
	figures     []figure
}

// A side is one way to do a job's work.
type side struct {
	name string
	run  func(*trial)
	runs repeat
}

// repeat says whether a side is short enough to be run -runs times.
type repeat bool

const often, once repeat = true, false

// suite is the settings of one invocation.
type suite struct {
	runs                                int
	scale                               float64
	timeout                             time.Duration
	work, profiles                      string
	millrace, nats, minio, bento, flink string
}

func allJobs() []job {
	return slices.Concat(filesJobs(), shapingJobs(), duckDBJobs(), keyedJobs(), handlerJobs(), windowJobs(), finalizeJobs(), liveJobs(), reviseJobs(), lastingJobs(), continueJobs(), replayJobs(), serviceJobs(), storeJobs(), tableJobs())
}

func main() {
	runHandlersIfAsked()
	s := &suite{}
	flag.IntVar(&s.runs, "runs", 3, "runs of each side; long sides get one")
	flag.Float64Var(&s.scale, "scale", 1, "multiply every size by this; 0.01 only checks that the jobs work")
	flag.DurationVar(&s.timeout, "timeout", 15*time.Minute, "fail a run of a side after this long")
	flag.StringVar(&s.work, "dir", os.TempDir(), "`directory` for data, on the disk that is to be measured")
	flag.StringVar(&s.profiles, "profiles", "", "write CPU and heap profiles of the measured Millrace processes to this `directory`")
	flag.StringVar(&s.millrace, "millrace", "", "measure this `binary` (default: build ./cmd/millrace)")
	flag.StringVar(&s.nats, "nats", "", "the nats-server `binary` (default: build that of go.mod)")
	flag.StringVar(&s.minio, "minio", "minio", "MinIO's `binary`")
	flag.StringVar(&s.bento, "bento", "", "Bento's `binary` (default: absent)")
	flag.StringVar(&s.flink, "flink", "", "Flink's home, or the conda `prefix` that holds it (default: absent)")
	list := flag.Bool("list", false, "list the jobs and their sides")
	pgo := flag.String("pgo", "", "only renew the compiler's profile in this `file`: cmd/millrace/default.pgo")
	gather := flag.String("gather", "", "only gather and plan the FileResults in this `file`, as the job plan has its child do")
	flag.Parse()

	var err error
	switch {
	case *list:
		printJobs(os.Stdout, allJobs())
	case *pgo != "":
		err = s.renewProfile(*pgo)
	case *gather != "":
		err = gatherAndPlan(*gather)
	default:
		err = s.run(flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// choose returns the jobs, cut down to the sides, that the arguments name.
func choose(args []string) (jobs []job, err error) {
	unknown := slices.Clone(args)
	for _, j := range allJobs() {
		j.sides = slices.DeleteFunc(j.sides, func(s side) bool {
			names := func(arg string) bool { return arg == j.name || arg == j.name+"/"+s.name }
			unknown = slices.DeleteFunc(unknown, names)
			return len(args) > 0 && !slices.ContainsFunc(args, names)
		})
		if len(j.sides) > 0 {
			jobs = append(jobs, j)
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("no job is named %s; see -list, and put flags first", strings.Join(unknown, " or "))
	}
	return jobs, nil
}

func (s *suite) run(args []string) error {
	jobs, err := choose(args)
	if err != nil {
		return err
	}
	if s.runs < 1 || s.scale <= 0 {
		return errors.New("-runs and -scale must be above 0")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if s.work, err = os.MkdirTemp(s.work, "millrace-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.work)
	if err := s.build(ctx); err != nil {
		return err
	}
	printMachine(os.Stdout, s)
	var failures error
	for _, j := range jobs {
		results, err := s.runJob(ctx, j)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		printJob(os.Stdout, j, results)
		failures = errors.Join(failures, err)
	}
	return failures
}

// build makes Millrace, and the nats-server of the version that it embeds.
func (s *suite) build(ctx context.Context) (err error) {
	if s.work, err = filepath.Abs(s.work); err != nil {
		return err
	}
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return err
		}
	}
	for pkg, binary := range map[string]*string{module + "/cmd/millrace": &s.millrace, "github.com/nats-io/nats-server/v2": &s.nats} {
		if *binary != "" {
			continue
		}
		*binary = filepath.Join(s.work, filepath.Base(strings.TrimSuffix(pkg, "/v2")))
		if output, err := exec.CommandContext(ctx, "go", "build", "-trimpath", "-o", *binary, pkg).CombinedOutput(); err != nil {
			return fmt.Errorf("building %s, which must be done inside the repository: %w\n%s", pkg, err, output)
		}
	}
	return nil
}

// runJob lets the sides take turns, so that the machine's drift falls on all alike.
func (s *suite) runJob(ctx context.Context, j job) (results map[string]*result, failures error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout*time.Duration(s.runs*len(j.sides)+1)) // for the fixtures
	defer cancel()
	shared := &fixtures{inputs: map[workload]string{}, sources: map[source]*cluster{}}
	shared.owner = s.newTrial(ctx, shared, j.name)
	defer shared.owner.close()

	results = map[string]*result{}
	for run := 1; run <= s.runs; run++ {
		for _, side := range j.sides {
			if run == 1 {
				results[side.name] = &result{}
			}
			r := results[side.name]
			if r.err != nil || run > 1 && side.runs == once {
				continue
			}
			start := time.Now()
			t := s.newTrial(shared.owner.ctx, shared, fmt.Sprintf("%s-%s-%d", j.name, side.name, run))
			if r.err = t.do(side.run); r.err == nil {
				r.runs = append(r.runs, t.readings)
			} else if !errors.Is(r.err, errAbsent) {
				failures = errors.Join(failures, fmt.Errorf("%s/%s: %w", j.name, side.name, r.err))
			}
			fmt.Fprintf(os.Stderr, "%s/%s, run %d: %s after %.1f s\n", j.name, side.name, run, r.outcome(), time.Since(start).Seconds())
		}
	}
	return results, failures
}
