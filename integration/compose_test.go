//go:build integration

package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

func TestCompose(t *testing.T) {
	docker := startDocker(t)
	docker = docker.With(buildStandIns(t, docker)...)

	t.Run("one server", func(t *testing.T) {
		s := composeUp(t, docker, "compose.yaml")
		if !s.syncsAlways() {
			t.Error("NATS does not sync every write")
		}
		if user := s.inspect("writer", "{{.Config.User}}"); user != "65532:65532" {
			t.Errorf("the writer runs as %q", user)
		}
		for ports := range strings.FieldsSeq(s.run("docker", "ps", "--format", "{{.Ports}}")) {
			if strings.Contains(ports, "->") && !strings.HasPrefix(ports, "127.0.0.1:") {
				t.Errorf("the port %s is open beyond loopback", ports)
			}
		}

		s.publish(1)
		s.check()
		if page := s.get("DASHBOARD_PORT", "/view.json"); !strings.Contains(page, `"demo"`) {
			t.Errorf("the dashboard does not show the pipeline: %s", page)
		}

		piped := `{"type":"order","user":"ann","amount":2}`
		s.shell.Stdin = strings.NewReader(piped)
		s.millrace("publish", "demo", "-")
		s.shell.Stdin = strings.NewReader(piped)
		s.millrace("publish", "demo-table", "-")
		s.shell.Stdin, s.events, s.counts["ann"] = nil, append(s.events, piped), 1

		s.millrace("pause", "demo-table") // which returns once the event is committed
		if verdict := s.millrace("verify", "s3://lake/demo-table"); !strings.Contains(verdict, "The table has 1 record") {
			t.Errorf("verify says: %s", verdict)
		}

		roles := []string{"writer", "finalizer", "keyed-worker"}
		for _, role := range roles {
			s.publish(200)
			s.compose("kill", role)
		}
		s.publish(200)
		s.compose("up", "--detach", "--wait", "--scale=keyed-worker=3", "--scale=writer=2", "--scale=finalizer=2")
		proctest.Eventually(t, "three workers to have key groups", func() bool {
			s.publish(10)
			owners := regexp.MustCompile(`"groups":\s*\[\s*\d`)
			return len(owners.FindAllString(s.millrace("status", "demo", "--json"), -1)) == 3
		})
		s.check()

		s.compose(append([]string{"stop"}, roles...)...)
		for _, role := range roles {
			if codes := s.inspect(role, "{{.State.ExitCode}}"); strings.Trim(codes, "0\n") != "" {
				t.Errorf("stopped, the %ss exit with %q", role, codes)
			}
		}

		// The volumes outlast the containers, and so does a pipeline that setup would now refuse.
		s.millrace("update", "demo", "--commit-interval=20ms")
		s.compose("down")
		s.shell = s.shell.With("NATS_SYNC=2m")
		s.compose("up", "--detach")
		s.publish(10)
		if s.syncsAlways() {
			t.Error("NATS_SYNC has no effect")
		}
		s.check()
	})

	t.Run("cluster", func(t *testing.T) {
		s := composeUp(t, docker, "compose.yaml", "cluster.yaml")
		streams, count := s.js.ListStreams(t.Context()), 0
		for info := range streams.Info() {
			if count++; info.Config.Replicas != 3 {
				t.Errorf("stream %s has %d replicas", info.Config.Name, info.Config.Replicas)
			}
		}
		if err := streams.Err(); count == 0 || err != nil {
			t.Fatalf("listed %d streams: %v", count, err)
		}
		s.publish(200)
		s.compose("kill", "nats")
		s.publish(200)
		s.check()
	})
}

// composeStack is a running project, and what has been published to it.
type composeStack struct {
	t         *testing.T
	shell     proctest.Shell
	files     []string
	addresses map[string]string // by the variable that sets the port
	js        jetstream.JetStream

	events []string
	counts map[string]int // by user
}

func composeUp(t *testing.T, docker proctest.Shell, files ...string) *composeStack {
	needProgram(t, "docker-compose", "conda-forge's docker-compose")
	s := &composeStack{t: t, shell: proctest.NewShell(t, docker.Env...), addresses: map[string]string{}, counts: map[string]int{}}
	for _, name := range files {
		path, err := filepath.Abs("../compose/" + name)
		if err != nil {
			t.Fatal(err)
		}
		s.files = append(s.files, "--file="+path)
	}
	for _, name := range []string{"NATS", "NATS_2", "NATS_3", "NATS_MONITOR", "MINIO", "MINIO_CONSOLE", "DASHBOARD"} {
		address := proctest.Address(t)
		_, port, _ := net.SplitHostPort(address)
		s.addresses[name+"_PORT"], s.shell = address, s.shell.With(name+"_PORT="+port)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.compose("ps", "--all"), s.compose("logs", "--tail=30"))
		}
		s.compose("down", "--volumes")
		if left := s.run("docker", "ps", "--all", "--quiet") + s.run("docker", "volume", "ls", "--quiet"); left != "" {
			t.Errorf("down has left %s", left)
		}
	})
	s.compose("up", "--detach", "--wait")

	servers := []string{s.addresses["NATS_PORT"]}
	if slices.Contains(files, "cluster.yaml") {
		servers = append(servers, s.addresses["NATS_2_PORT"], s.addresses["NATS_3_PORT"])
	}
	conn, err := nats.Connect(strings.Join(servers, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	if s.js, err = jetstream.New(conn); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *composeStack) run(program string, args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.shell.Exec(program, args...).Want(0).Stdout())
}

func (s *composeStack) compose(args ...string) string {
	s.t.Helper()
	return s.run("docker-compose", slices.Concat(s.files, args)...)
}

func (s *composeStack) millrace(args ...string) string {
	s.t.Helper()
	return s.compose(append([]string{"exec", "-T", "dashboard", "millrace"}, args...)...)
}

// inspect returns a line for each container of the service.
func (s *composeStack) inspect(service, format string) string {
	s.t.Helper()
	return s.run("docker", append([]string{"inspect", "--format", format}, strings.Fields(s.compose("ps", "--all", "--quiet", service))...)...)
}

func (s *composeStack) get(port, path string) string {
	s.t.Helper()
	_, body := httpGet(s.addresses[port], path)
	return body
}

// httpGet returns status 0, and the error's text, if nothing answers.
func httpGet(address, path string) (status int, body string) {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return response.StatusCode, string(data)
}

func (s *composeStack) syncsAlways() bool {
	s.t.Helper()
	var jsz struct {
		Config struct {
			Always bool `json:"sync_always"`
		}
	}
	if err := json.Unmarshal([]byte(s.get("NATS_MONITOR_PORT", "/jsz")), &jsz); err != nil {
		s.t.Fatal(err)
	}
	return jsz.Config.Always
}

// publish sends events as a client that knows nothing of Millrace. The first is a
// bare publish, as `nats pub` makes. The others must outlast kills, so they want an ack.
func (s *composeStack) publish(count int) {
	s.t.Helper()
	for range count {
		n := len(s.events)
		user := fmt.Sprintf("user%02d", n%50)
		event := fmt.Sprintf(`{"type":"order","user":%q,"amount":2,"n":%d}`, user, n)
		proctest.Eventually(s.t, "NATS to take an event", func() bool {
			if count == 1 {
				return s.js.Conn().Publish("millrace.demo.in", []byte(event)) == nil
			}
			ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
			defer cancel()
			_, err := s.js.Publish(ctx, "millrace.demo.in", []byte(event), jetstream.WithMsgID(fmt.Sprint(n)))
			return err == nil
		})
		s.events = append(s.events, event)
		s.counts[user]++
	}
}

// check wants each published event once in a file, and once in its user's state.
func (s *composeStack) check() {
	s.t.Helper()
	var got []string
	proctest.Eventually(s.t, "the events to be in files", func() bool {
		got = s.committed()
		return len(got) >= len(s.events)
	})
	slices.Sort(got)
	if diff := cmp.Diff(slices.Sorted(slices.Values(s.events)), got); diff != "" {
		s.t.Fatalf("the files differ from the events:\n%s", diff)
	}
	s.millrace("wait", "demo")
	var want []string
	for _, user := range slices.Sorted(maps.Keys(s.counts)) {
		want = append(want, fmt.Sprintf(`{"key":%q,"state":{"count":%d,"sum(amount)":%d}}`, user, s.counts[user], 2*s.counts[user]))
	}
	if diff := cmp.Diff(want, strings.Split(s.millrace("state", "demo"), "\n")); diff != "" {
		s.t.Fatalf("the state differs:\n%s", diff)
	}
	// A commit's files stand a moment before its manifest does.
	proctest.Eventually(s.t, "verify to pass", func() bool {
		args := slices.Concat(s.files, []string{"exec", "-T", "dashboard", "millrace", "verify", "s3://lake/demo"})
		return s.shell.Exec("docker-compose", args...).Wait() == 0
	})
}

// committed reads the lines of the data files, without Millrace's code.
func (s *composeStack) committed() (lines []string) {
	s.t.Helper()
	client, err := minio.New(s.addresses["MINIO_PORT"], &minio.Options{
		Creds: credentials.NewStaticV4("millrace", "millrace-demo", ""), Transport: &http.Transport{DisableKeepAlives: true},
	})
	if err != nil {
		s.t.Fatal(err)
	}
	for info := range client.ListObjects(s.t.Context(), "lake", minio.ListObjectsOptions{Prefix: "demo/type=order/dt=", Recursive: true}) {
		if info.Err != nil {
			s.t.Fatal(info.Err)
		}
		object, err := client.GetObject(s.t.Context(), "lake", info.Key, minio.GetObjectOptions{})
		if err != nil {
			s.t.Fatal(err)
		}
		for scanner := bufio.NewScanner(object); scanner.Scan(); {
			lines = append(lines, scanner.Text())
		}
		object.Close()
	}
	return lines
}
