package proctest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

// Deadline bounds every wait. It is long, as a passing test never reaches it.
const Deadline = 3 * time.Minute

// Shell is the surroundings in which processes start. Copy it to change it.
type Shell struct {
	// Dir is the working directory and the home of the processes.
	Dir string
	// Env is their whole environment. Of two values for a name, the later counts.
	Env []string
	// Stdin is their standard input, if any.
	Stdin io.Reader

	t    testing.TB
	logs string
}

// NewShell returns a shell in an empty folder, with the given NAME=value variables.
func NewShell(t testing.TB, env ...string) Shell {
	dir := t.TempDir()
	clean := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}
	return Shell{Dir: dir, Env: append(clean, env...), t: t, logs: t.ArtifactDir()}
}

// With returns the shell with more variables.
func (s Shell) With(env ...string) Shell {
	s.Env = slices.Concat(s.Env, env)
	return s
}

// Start starts a program that Binary can build.
func (s Shell) Start(program string, args ...string) *Process {
	s.t.Helper()
	return s.Exec(Binary(s.t, program), args...)
}

// Run runs a program that Binary can build, wants exit code 0, and returns its standard output.
func (s Shell) Run(program string, args ...string) string {
	s.t.Helper()
	return s.Start(program, args...).Want(0).Stdout()
}

// Address returns a loopback address on which nothing listens. The port lies below those that
// the kernel gives to connections, so that a server finds it free again after a restart. Until the
// test ends it holds the UDP port of that number, so that no test in any process gets the same.
func Address(t testing.TB) string {
	t.Helper()
	const first, last, tries = 10_000, 32_000, 100
	for range tries {
		address := fmt.Sprintf("127.0.0.1:%d", first+rand.IntN(last-first))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatal("found no free port on loopback")
	return ""
}

// Eventually fails the test unless the condition comes true before the Deadline.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > Deadline {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
