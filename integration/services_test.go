//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// watchedService is a service and its --http address.
type watchedService struct {
	*proctest.Process
	t       *testing.T
	address string
}

func startWatched(t *testing.T, shell proctest.Shell, args ...string) watchedService {
	address := proctest.Address(t)
	return watchedService{shell.Start("millrace", append(args, "--http", address)...), t, address}
}

func (s watchedService) awaitReadyz(status int, text string) {
	s.t.Helper()
	proctest.Eventually(s.t, fmt.Sprintf("%s to answer %d %s", s, status, text), func() bool {
		if s.Exited() {
			s.t.Fatalf("%s ended with %v", s, s.State())
		}
		got, body := httpGet(s.address, "/readyz")
		return got == status && strings.Contains(body, text)
	})
	if got, body := httpGet(s.address, "/healthz"); got != http.StatusOK {
		s.t.Fatalf("/healthz of %s answers %d %s", s, got, body)
	}
}

func awaitStatusText(t *testing.T, shell proctest.Shell, text string) {
	t.Helper()
	proctest.Eventually(t, "status to say "+text, func() bool { return strings.Contains(shell.Run("millrace", "status"), text) })
}

func TestServicesSayWhatTheyWaitFor(t *testing.T) {
	t.Parallel()
	server, store := proctest.StartNATS(t), miniotest.Start(t)
	node := server.Nodes[0]
	shell := proctest.NewShell(t, store.Env()...).With("NATS_URL=" + server.URL())
	publish := func(n int) {
		shell.Run("millrace", "publish", "p", putInput(t, shell, "input.jsonl", fmt.Sprintf(`{"k":"a","n":%d}`, n)))
	}
	shell.Run("millrace", "create", "p", "--to", "s3://lake/p", "--window", "1s", "--key", "k", "--aggregate", "sum(n)", "--key-groups", "4")
	publish(1)

	node.Stop()
	writer := startWatched(t, shell, "writer", "--pprof")
	services := []watchedService{writer, startWatched(t, shell, "finalizer"), startWatched(t, shell, "keyed-worker")}
	awaitAll := func(status int, text string) {
		t.Helper()
		for _, service := range services {
			service.awaitReadyz(status, text)
		}
	}
	awaitAll(http.StatusServiceUnavailable, "cannot connect to NATS")
	shell.Start("millrace", "probe", "--http", writer.address).Want(1)
	writer.Stop() // before it has ever connected
	writer.Restart()
	node.Restart()
	awaitAll(http.StatusOK, "ready")
	shell.Run("millrace", "probe", "--http", writer.address)
	shell.Run("millrace", "wait", "p")

	store.Stop()
	publish(10)
	writer.awaitReadyz(http.StatusServiceUnavailable, "cannot reach S3")
	awaitStatusText(t, shell, "cannot reach S3")
	writer.Stop() // in the middle of the outage
	writer.Restart()
	store.Restart()
	shell.Run("millrace", "wait", "p")
	awaitAll(http.StatusOK, "ready")

	node.Kill()
	awaitAll(http.StatusServiceUnavailable, "NATS")
	if status, metrics := httpGet(writer.address, "/metrics"); status != http.StatusOK || !strings.Contains(metrics, "millrace_writer_") {
		t.Errorf("with NATS away, /metrics answers %d:\n%s", status, metrics)
	}
	node.Restart()
	awaitAll(http.StatusOK, "ready")
	publish(100)
	shell.Run("millrace", "end", "p")
	shell.Run("millrace", "wait", "p")
	if state := shell.Run("millrace", "state", "p"); state != `{"key":"a","state":{"sum(n)":111}}`+"\n" {
		t.Errorf("the state is %s", state)
	}
	if report := shell.Run("millrace", "verify", "s3://lake/p"); !strings.Contains(report, "3 records") {
		t.Errorf("verify says %s", report)
	}
	for i, service := range services {
		if status, _ := httpGet(service.address, "/debug/pprof/heap"); (status == http.StatusOK) != (i == 0) {
			t.Errorf("%s answers %d for a profile", service, status)
		}
	}

	// A stop needs nothing of NATS.
	shell.Run("millrace", "create", "busy", "--to", "s3://lake/busy", "--window", "1s", "--key", "k", "--aggregate", "count", "--key-groups", "4")
	shell.Run("millrace", "publish", "busy", "input.jsonl")
	shell.Run("millrace", "wait", "busy")
	node.Kill()
	for _, service := range services {
		service.Stop()
	}
}

func TestAllowTargetRefusesOnlyThatPipeline(t *testing.T) {
	t.Parallel()
	shell := proctest.NewShell(t, "NATS_URL="+proctest.StartNATS(t).URL())
	input := putInput(t, shell, "input.jsonl", "{}\n")
	for name, to := range map[string]string{"inside": "lake/a", "outside": "lake/../lakeside"} {
		shell.Run("millrace", "create", name, "--to", to)
		shell.Run("millrace", "publish", name, input)
		shell.Run("millrace", "end", name)
	}
	services := []watchedService{
		startWatched(t, shell, "writer", "--allow-target", "lake"),
		startWatched(t, shell.With("MILLRACE_ALLOW_TARGET=other,lake"), "finalizer"),
	}
	shell.Run("millrace", "wait", "inside")
	awaitStatusText(t, shell, "the target is not allowed")
	for _, service := range services {
		service.AwaitLog("the target is not allowed")
		service.awaitReadyz(http.StatusOK, "ready")
		service.Stop()
	}
	err := filepath.WalkDir(filepath.Join(shell.Dir, "lakeside"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "owner" {
			t.Errorf("a service has written %s", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestNoSecretIsPrintedOrStored(t *testing.T) {
	t.Parallel()
	const password, wrong = "pass-", "pass-wrong" // how every password of the guarded server starts
	g, store := startGuardedNATS(t), storetest.Fake(t, nil)
	g.shell = g.shell.With(store.Env()...).With("MILLRACE_LOG_LEVEL=debug", "AWS_SESSION_TOKEN=pass-session")
	inspect := func(what, text string) {
		t.Helper()
		for _, secret := range []string{password, storetest.SecretKey} {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("%s has a secret: %.200q", what, text[max(0, at-100):])
			}
		}
	}
	run := func(shell proctest.Shell, code int, args ...string) {
		t.Helper()
		command := shell.Start("millrace", args...).Want(code)
		inspect(command.String(), command.Stdout()+command.Stderr())
	}

	operator := g.as("operator")
	locked := startWatched(t, g.shell, "writer", "--server", "nats://writer:"+wrong+"@"+g.address)
	services := []watchedService{startWatched(t, g.as("writer"), "writer", "--pprof"), startWatched(t, g.as("finalizer"), "finalizer"), locked}
	run(operator, 0, "create", "p", "--to", "s3://lake/p")
	run(operator, 0, "publish", "p", putInput(t, g.shell, "input.jsonl", "{}\n"))
	run(operator, 0, "end", "p")
	run(operator, 0, "wait", "p")
	run(g.as("viewer"), 0, "status", "--json")

	withLogin := func(url string) string { return strings.Replace(url, "://", "://key:"+wrong+"@", 1) }
	loaded := operator.With("NATS_PASSWORD="+wrong, "MILLRACE_TOKEN="+wrong, "AWS_ENDPOINT_URL_S3="+withLogin(store.URL))
	for _, command := range []string{"run", "create", "writer", "keyed-worker", "dashboard", "verify"} {
		run(loaded, 0, command, "--help")
	}
	run(loaded, 2, "verify", "s3://lake/p")
	run(operator, 2, "create", "q", "--to", withLogin("s3://lake/q"))
	run(operator, 2, "create", "q", "--to", withLogin(store.URL))
	run(operator, 2, "writer", g.url("writer"))
	run(operator, 2, "status", g.url("viewer"))
	run(operator, 2, "status", "--pasword="+wrong)
	run(operator, 2, "status", "--creds", "-----BEGIN NATS USER JWT-----\n"+wrong)
	run(operator, 2, "status", "--server", "nats://viewer:"+wrong+"/x@"+g.address)
	run(operator, 1, "status", "--server", "nats://"+wrong+"@"+g.address)
	run(operator, 1, "probe", withLogin("http://"+locked.address+"/readyz"))
	run(operator, 2, "probe", "http://key:"+wrong+"/x@"+locked.address)

	locked.awaitReadyz(http.StatusServiceUnavailable, "Authorization Violation")
	for _, service := range services {
		for _, path := range []string{"/readyz", "/metrics", "/debug/pprof/cmdline"} {
			_, body := httpGet(service.address, path)
			inspect(path, body)
		}
	}
	g.Stop()
	services[0].AwaitLog("lost the connection")
	for _, service := range services {
		service.Stop()
		inspect("the log of "+service.String(), service.Stderr())
	}

	bucket := storetest.Open(t, "p", store.Config())
	for _, key := range storetest.Keys(t, bucket, "") {
		object, err := bucket.Open(t.Context(), key)
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(object)
		if err = errors.Join(err, object.Close()); err != nil {
			t.Fatal(err)
		}
		inspect(key, string(data))
	}
	specs := 0
	err := filepath.WalkDir(filepath.Join(g.shell.Dir, "nats"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		specs += strings.Count(string(data), "s3://lake/p")
		inspect(path, string(data))
		return err
	})
	if err != nil || specs == 0 {
		t.Fatalf("found the spec %d times in the server's files: %v", specs, err)
	}
}

func TestSettingsThatCannotWorkEndAService(t *testing.T) {
	t.Parallel()
	shell := proctest.NewShell(t, "NATS_URL="+proctest.StartNATS(t).URL(), "MILLRACE_VERSION=1.2.3")
	for want, args := range map[string][]string{
		"needs a NATS cluster": {"create", "p", "--to", "out", "--replicas", "3"},
		"--pprof needs --http": {"writer", "--pprof"},
		"--creds":              {"finalizer", "--creds", "absent"},
		"unknown context":      {"keyed-worker", "--context", "absent"},
		"--allow-target":       {"writer", "--allow-target", "gs://lake"},
		"AES256":               {"finalizer", "--sse", "rot13"},
	} {
		command := shell.With("XDG_CONFIG_HOME="+shell.Dir).Start("millrace", args...).Want(2)
		if !strings.Contains(command.Stderr(), want) {
			t.Errorf("%s says %q, want %q in it", command, command.Stderr(), want)
		}
	}
	// A deployment's variable of this name is not the flag --version.
	writer := shell.Start("writer")
	writer.AwaitLog("serving")
	writer.Stop()
}
