package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// The readings that many sides take.
const (
	seconds    = "Seconds"
	rate       = "Per second"
	cpu        = "CPU s"
	serversCPU = "Servers' CPU s"
	peak       = "Peak MiB"
	outputSize = "Output MiB"
	stolen     = "Stolen %"
)

const mebibyte = 1 << 20

var errAbsent = errors.New("absent")

// A trial is one run of one side. Like a test, it owns a directory and
// processes, and ends at its first failure.
type trial struct {
	*suite
	job      *fixtures
	name     string
	ctx      context.Context
	cancel   context.CancelCauseFunc
	cleanups []func()
	servers  []*process
	env      []string // of its processes, beyond the usual
	readings []reading
	awaited  string // for the message, if the trial ends meanwhile
	paths    int
}

type reading struct {
	name  string
	value float64
}

// fixtures are made on first use, and shared by the trials of a job.
type fixtures struct {
	owner   *trial
	inputs  map[workload]string
	sources map[source]*cluster
	bucket  *bucket
	classes string // the compiled Flink job
}

func (s *suite) newTrial(ctx context.Context, job *fixtures, name string) *trial {
	t := &trial{suite: s, job: job, name: name}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

// do runs a side in a goroutine of its own, which must can end.
func (t *trial) do(run func(*trial)) error {
	defer t.close()
	limit := time.AfterFunc(t.timeout, func() { t.cancel(fmt.Errorf("it took more than -timeout %s", t.timeout)) })
	defer limit.Stop()
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.must(t.ctx.Err())
		run(t)
	}()
	<-done
	if t.ctx.Err() != nil && t.awaited != "" {
		return fmt.Errorf("waiting for %s: %w", t.awaited, context.Cause(t.ctx))
	}
	return context.Cause(t.ctx)
}

func (t *trial) close() {
	t.cancel(nil)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	_ = os.RemoveAll(filepath.Join(t.work, t.name)) // the suite tries again at its end
}

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

// must ends the trial on an error. Only the trial's own goroutine may call it.
func (t *trial) must(err error) {
	if err != nil {
		t.cancel(err)
		runtime.Goexit()
	}
}

func (t *trial) require(ok bool, format string, args ...any) {
	if !ok {
		t.must(fmt.Errorf(format, args...))
	}
}

// path returns a name that nothing has yet, in the trial's directory.
func (t *trial) path(kind string) string {
	dir := filepath.Join(t.work, t.name)
	t.must(os.MkdirAll(dir, 0o755))
	t.paths++
	return filepath.Join(dir, fmt.Sprintf("%s%d", kind, t.paths))
}

func (t *trial) writeFile(path, content string) string {
	t.must(os.MkdirAll(filepath.Dir(path), 0o755))
	t.must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.scale)) }

// scaledTime shortens a time in which something is watched, but not below least.
func (t *trial) scaledTime(d, least time.Duration) time.Duration {
	return max(least, time.Duration(float64(d)*t.scale))
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.must(t.ctx.Err())
	}
}

func (t *trial) await(what string, done func() bool) {
	for t.awaited = what; !done(); {
		t.sleep(10 * time.Millisecond)
	}
	t.awaited = ""
}

func (t *trial) record(name string, value float64) {
	t.readings = append(t.readings, reading{name, value})
}

// measure times work on so many items. Work returns the process that did it,
// or nil if this one did.
func (t *trial) measure(items int, work func() *process) {
	servers := func() (total float64) {
		for _, p := range slices.Concat(t.servers, t.job.owner.servers) {
			total += p.cpu()
		}
		return total
	}
	runtime.GC()
	syscall.Sync() // or the work would pay for writing out its own set-up
	serversBefore, ownBefore, stolenBefore, start := servers(), ownCPU(), t.stolenCPU(), time.Now()
	p := work()
	took, own := time.Since(start).Seconds(), ownCPU()-ownBefore
	t.record(seconds, took)
	t.record(rate, float64(items)/took)
	if p == nil {
		t.record(cpu, own)
	} else {
		t.record(cpu, p.cpu())
		t.record(peak, p.peak())
	}
	if used := servers() - serversBefore; used > 0 {
		t.record(serversCPU, used)
	}
	t.record(stolen, math.Round(100*(t.stolenCPU()-stolenBefore)/took/float64(runtime.NumCPU())))
}

// stolenCPU returns the seconds for which a virtual machine's host has withheld its cores.
func (t *trial) stolenCPU() float64 {
	proc, err := procfs.NewDefaultFS()
	t.must(err)
	stat, err := proc.Stat()
	t.must(err)
	return stat.CPUTotal.Steal
}

func ownCPU() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
