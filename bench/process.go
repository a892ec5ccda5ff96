package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A process is a child that ends with its trial, at the latest.
type process struct {
	t      *trial
	cmd    *exec.Cmd
	stdout string // a file
	http   string // the address of a service

	mayExit atomic.Bool
	exited  chan struct{}
	err     error
	peakRSS atomic.Uint64
}

// start runs a program that must not exit by itself.
func (t *trial) start(program string, args ...string) *process { return t.spawn(false, program, args) }

// exec runs a program to its end.
func (t *trial) exec(program string, args ...string) *process {
	p := t.spawn(true, program, args)
	p.wait()
	return p
}

func (t *trial) spawn(mayExit bool, program string, args []string) *process {
	p := &process{t: t, cmd: exec.Command(program, args...), stdout: t.path("stdout"), exited: make(chan struct{})}
	p.mayExit.Store(mayExit)
	stdout, err := os.Create(p.stdout)
	t.must(err)
	defer stdout.Close()
	stderr, err := os.Create(t.path("stderr"))
	t.must(err)
	defer stderr.Close()
	p.cmd.Stdout, p.cmd.Stderr = stdout, stderr
	// Nothing is inherited: no setting can point a child at a server that is not the bench's.
	p.cmd.Env = append([]string{
		"HOME=" + t.work, "TMPDIR=" + t.work, "PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_REGION=" + region,
	}, t.env...)
	t.must(p.cmd.Start())
	t.cleanup(p.kill)
	go p.watchMemory()
	go func() {
		defer close(p.exited)
		if err := p.cmd.Wait(); err != nil || !p.mayExit.Load() {
			p.err = fmt.Errorf("%s: %s\n%s%s", p.cmd, p.cmd.ProcessState, tail(p.stdout), tail(stderr.Name()))
		}
		if !p.mayExit.Load() {
			t.cancel(p.err)
		}
	}()
	return p
}

func tail(path string) []byte {
	data, _ := os.ReadFile(path) // an error only shortens another's message
	return data[max(0, len(data)-2000):]
}

func (p *process) wait() {
	select {
	case <-p.exited:
		p.t.must(p.err)
	case <-p.t.ctx.Done():
		p.t.awaited = p.cmd.String()
		p.t.must(p.t.ctx.Err())
	}
}

// stop lets the process drain.
func (p *process) stop() {
	p.mayExit.Store(true)
	p.t.must(p.cmd.Process.Signal(syscall.SIGTERM))
	p.wait()
}

func (p *process) kill() {
	p.mayExit.Store(true)
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

// again starts the same command anew.
func (p *process) again() *process {
	next := p.t.start(p.cmd.Path, p.cmd.Args[1:]...)
	next.http = p.http
	return next
}

func (p *process) output() []byte {
	data, err := os.ReadFile(p.stdout)
	p.t.must(err)
	return data
}

// watchMemory follows the kernel's high-water mark. The one that wait returns
// will not do: it counts the parent's memory from before the exec.
func (p *process) watchMemory() {
	for {
		select {
		case <-p.exited:
			return
		case <-time.After(25 * time.Millisecond):
			p.peakRSS.Store(max(p.peakRSS.Load(), p.status().VmHWM))
		}
	}
}

// status is zero once the process has exited.
func (p *process) status() (status procfs.ProcStatus) {
	if proc, err := procfs.NewProc(p.cmd.Process.Pid); err == nil {
		status, _ = proc.NewStatus()
	}
	return status
}

func (p *process) peak() float64 {
	return float64(max(p.peakRSS.Load(), p.status().VmHWM)) / mebibyte
}

func (p *process) resident() float64 { return float64(p.status().VmRSS) / mebibyte }

func (p *process) cpu() float64 {
	if proc, err := procfs.NewProc(p.cmd.Process.Pid); err == nil {
		if stat, err := proc.Stat(); err == nil {
			return stat.CPUTime()
		}
	}
	<-p.exited
	return (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}

// get returns the body of a route, or nothing unless the answer is 200.
func (p *process) get(route string) (body string, ok bool) {
	request, err := http.NewRequestWithContext(p.t.ctx, http.MethodGet, "http://"+p.http+route, nil)
	p.t.must(err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return string(data), err == nil && response.StatusCode == http.StatusOK
}

func (p *process) awaitReady() *process {
	p.t.await("a service to be ready", func() bool { _, ok := p.get("/readyz"); return ok })
	return p
}

func (t *trial) freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	t.must(err)
	defer listener.Close()
	return listener.Addr().String()
}

// profiled adds the flag that makes a measured Millrace write its profiles.
func (t *trial) profiled(args ...string) []string {
	if t.profiles == "" {
		return args
	}
	return append(args, "--pprof-to", filepath.Join(t.profiles, t.name+"-"+args[0]))
}

// runMillrace measures `millrace run` on so many events.
func (t *trial) runMillrace(events int, args ...[]string) {
	command := t.profiled(append([]string{"run"}, slices.Concat(args...)...)...)
	t.measure(events, func() *process { return t.exec(t.millrace, command...) })
}

// command runs a Millrace command on a pipeline of the cluster.
func (t *trial) command(c *cluster, verb, name string, args ...string) *process {
	return t.exec(t.millrace, slices.Concat([]string{verb, name}, args, c.flags())...)
}

func (t *trial) service(c *cluster, role string) *process {
	address := t.freeAddress()
	p := t.start(t.millrace, t.profiled(append([]string{role, "--http", address}, c.flags()...)...)...)
	p.http = address
	return p
}

// flags splits a command line in which no argument holds a space.
func flags(line string) []string { return strings.Fields(line) }
