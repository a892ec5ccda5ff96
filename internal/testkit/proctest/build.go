// Package proctest runs this module's programs and the NATS server as real
// processes, for tests and benchmarks.
//
// A process sees nothing of the caller's environment but PATH, so it can find no
// credentials and no server that the test did not give it. It is killed when the
// test ends and, on Linux, when the test binary dies.
package proctest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// builds holds a func() (string, error) for each program, which builds it once.
var builds sync.Map

// Binary builds a program, once for each test binary, and returns its path. The name
// is that of a folder in cmd or examples, a path from the module's root that starts
// with "./", or "nats-server", of the version in go.mod.
func Binary(t testing.TB, name string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) { return build(name) }))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("building %s: %v", name, err)
	}
	return path
}

// build writes to a folder that outlives the test, where Go links only what has changed.
func build(name string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	source := "./cmd/" + name
	if name == natsServer {
		source = "github.com/nats-io/nats-server/v2"
	} else if strings.HasPrefix(name, "./") {
		source, name = name, filepath.Base(name)
	} else if _, err := os.Stat(filepath.Join(root, source)); err != nil {
		source = "./examples/" + name
	}

	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	checkout := sha256.Sum256([]byte(root))
	path := filepath.Join(cache, "millrace-test", fmt.Sprintf("%x", checkout[:6]), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock") // packages are tested side by side
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-pgo=off", "-o", path, source)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
}
