//go:build integration

package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// standInGo takes the toolchain's place in the Dockerfile's first stage. It hands
// over the binary that the real toolchain has built outside, where its cache is.
const standInGo = `#!/bin/sh -e
if [ "$1" = build ]; then
	while [ "$1" != -o ]; do shift; done
	test -f go.mod -a -f "$3/main.go"
	cp /millrace "$2"
fi
`

// standInImages are built from nothing, with the entry points of the images that they replace.
const standInImages = `
FROM scratch AS go
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
COPY go /bin/
COPY millrace /
RUN mkdir -p /etc/ssl/certs && touch /etc/ssl/certs/ca-certificates.crt

FROM scratch AS nats
COPY nats-server /
ENTRYPOINT ["/nats-server"]

FROM scratch AS minio
COPY minio /
ENV MINIO_CI_CD=on MINIO_BROWSER=off HOME=/
ENTRYPOINT ["/minio"]
`

// startDocker runs a private engine until the test ends, and returns a shell
// whose docker and docker-compose reach that engine and no other. The engine
// leaves the firewall alone, so its containers have no way out of this machine.
func startDocker(t *testing.T) proctest.Shell {
	t.Helper()
	dir, err := os.MkdirTemp("", "docker") // short, for the sockets in it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	host := "unix://" + filepath.Join(dir, "sock")
	shell := proctest.NewShell(t, "DOCKER_HOST="+host, "DOCKER_BUILDKIT=0")
	engine := shell.Exec(needProgram(t, "dockerd", "Debian's docker.io"), "--host", host, "--log-level=warn",
		"--data-root", filepath.Join(dir, "data"), "--exec-root", filepath.Join(dir, "exec"), "--pidfile", filepath.Join(dir, "pid"),
		"--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none")
	t.Cleanup(func() {
		engine.Signal(syscall.SIGTERM) // so that it unmounts what it has mounted
		engine.Wait()
	})
	proctest.Eventually(t, "the Docker engine", func() bool {
		if engine.Exited() {
			t.Fatalf("dockerd, which needs root, ended with %v", engine.State())
		}
		ask := exec.Command("docker", "version")
		ask.Env = shell.Env
		return ask.Run() == nil
	})
	return shell
}

// buildStandIns makes local images from the real binaries, and returns the
// variables that have the compose file use them.
func buildStandIns(t *testing.T, docker proctest.Shell) (env []string) {
	t.Helper()
	dir := t.TempDir()
	for name, source := range map[string]string{"millrace": "../cmd/millrace", "nats-server": "github.com/nats-io/nats-server/v2"} {
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", filepath.Join(dir, name), source)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building %s: %v\n%s", name, err, output)
		}
	}
	install := func(name string, content io.Reader) {
		data, err := io.ReadAll(content)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	install("go", strings.NewReader(standInGo))
	install("Dockerfile", strings.NewReader(standInImages))
	for name, from := range map[string]string{"busybox": "Debian's busybox-static", "minio": "conda-forge's minio-server"} {
		file, err := os.Open(needProgram(t, name, from))
		if err != nil {
			t.Fatal(err)
		}
		install(name, file)
		file.Close()
	}

	for _, stage := range []string{"go", "nats", "minio"} {
		image := "localhost/stand-in-" + stage
		docker.Exec("docker", "build", "--quiet", "--target", stage, "--tag", image, dir).Want(0)
		env = append(env, fmt.Sprintf("%s_IMAGE=%s", strings.ToUpper(stage), image))
	}
	return env
}

func needProgram(t *testing.T, name, from string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s on PATH (%s has it)", name, from)
	}
	return path
}
