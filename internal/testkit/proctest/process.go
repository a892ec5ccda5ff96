package proctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Killed is the exit code of a process that a signal ended.
const Killed = -1

// tailSize is how much of a process's log a failed test shows.
const tailSize = 2 << 10

// Process is a program that a test has started. What it prints goes to files, and
// is kept across restarts, and after the test by go test -artifacts. Signals to one
// that has exited do nothing.
type Process struct {
	t              testing.TB
	shell          Shell
	path           string
	args           []string
	stdout, stderr *os.File

	cmd    *exec.Cmd
	exited chan struct{}
}

// Exec starts any program, by its path or from PATH.
func (s Shell) Exec(path string, args ...string) *Process {
	s.t.Helper()
	p := &Process{t: s.t, shell: s, path: path, args: args}
	p.stdout, p.stderr = p.logFile("out"), p.logFile("log")
	p.Restart()
	s.t.Cleanup(func() {
		finished := p.Exited() && p.State().Success()
		p.Kill()
		if log := p.Stderr(); s.t.Failed() && !finished && log != "" {
			s.t.Logf("the log of %s ends:\n%s", p, log[max(0, len(log)-tailSize):])
		}
	})
	return p
}

func (p *Process) logFile(extension string) *os.File {
	file, err := os.CreateTemp(p.shell.logs, filepath.Base(p.path)+"-*."+extension)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = file.Close() }) // only the process wrote to it
	return file
}

// Restart kills the process, if it runs, and runs the same command again.
func (p *Process) Restart() {
	p.t.Helper()
	if p.cmd != nil {
		p.Kill()
	}
	cmd, exited := exec.Command(p.path, p.args...), make(chan struct{})
	cmd.Dir, cmd.Env = p.shell.Dir, p.shell.Env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = p.shell.Stdin, p.stdout, p.stderr
	cmd.WaitDelay = time.Second // for a Stdin that never ends
	DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		p.t.Fatalf("starting %s: %v", p, err)
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(exited)
	}()
}

// String returns the command line.
func (p *Process) String() string {
	return strings.Join(append([]string{filepath.Base(p.path)}, p.args...), " ")
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal) // it fails only if the process has exited
}

// Pause freezes the process, as a stalled machine would.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill is kill -9, and waits until the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM, and wants exit code 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Resume()
	p.Want(0)
}

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.exited }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// State waits for the process to exit, and returns how it did and what it used.
// One that outlives the Deadline is made to print its stacks, and fails the test.
func (p *Process) State() *os.ProcessState {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Deadline):
		p.Signal(syscall.SIGQUIT)
		select {
		case <-p.exited:
		case <-time.After(5 * time.Second):
		}
		p.t.Fatalf("%s did not exit:\n%s", p, p.Stderr())
	}
	return p.cmd.ProcessState
}

// Wait waits for the process to exit, and returns its exit code, or Killed.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.State().ExitCode()
}

// Want waits for the process, and fails the test unless it exits with this code.
func (p *Process) Want(code int) *Process {
	p.t.Helper()
	if p.Wait() != code {
		p.t.Fatalf("%s ended with %v, want exit status %d; it printed:\n%s", p, p.State(), code, p.Stdout())
	}
	return p
}

// AwaitLog waits until the process has printed the text on standard error.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, p.String()+" to log "+text, func() bool {
		exited, found := p.Exited(), strings.Contains(p.Stderr(), text)
		if exited && !found {
			p.t.Fatalf("%s ended with %v before it logged %q", p, p.State(), text)
		}
		return found
	})
}

// Stdout returns what the process has printed on standard output so far.
func (p *Process) Stdout() string { return p.read(p.stdout) }

// Stderr returns what the process has printed on standard error so far.
func (p *Process) Stderr() string { return p.read(p.stderr) }

func (p *Process) read(file *os.File) string {
	data, err := os.ReadFile(file.Name())
	if err != nil {
		p.t.Fatal(err)
	}
	return string(data)
}
