//go:build integration

package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/natstest"
	"github.com/millrace/millrace/internal/status"
)

// hostileText would add elements to a page that took it for HTML.
const hostileText = `</script><img id=planted src=icon.svg><b id=planted>x</b><!--`

// watched is a real server, and the binary that runs and shows its pipelines.
type watched struct {
	*testing.T
	binary, server, url string
}

func (w watched) command(args ...string) *exec.Cmd {
	return exec.Command(w.binary, append(args, "--server", w.server)...)
}

func (w watched) run(stdin string, args ...string) string {
	w.Helper()
	var stderr bytes.Buffer
	cmd := w.command(args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		w.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

// start runs a command until the test ends, when SIGTERM must make it exit 0.
func (w watched) start(args ...string) io.Reader {
	var stderr bytes.Buffer
	cmd := w.command(args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			w.Errorf("%v: %v\n%s", args, err, &stderr)
		}
	})
	return stdout
}

// get returns the status 0 if nothing answers.
func (w watched) get(url, host string) (code int, body string) {
	request, err := http.NewRequestWithContext(w.Context(), http.MethodGet, url, nil)
	if err != nil {
		w.Fatal(err)
	}
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// await waits until the body at a URL matches every pattern.
func (w watched) await(url string, patterns ...string) {
	w.Helper()
	natstest.Eventually(w, fmt.Sprintf("%s matches %q", url, patterns), func() bool {
		time.Sleep(100 * time.Millisecond)
		_, body := w.get(url, "")
		return !slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).MatchString(body) })
	})
}

// browse returns the DOM that Chromium makes of a page, without the data that
// came with it, and fails unless its text has all that is wanted.
func (w watched) browse(path string, want ...string) (dom string) {
	w.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + w.TempDir(),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(w.Context(), 2*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, "chromium", append(args, "--dump-dom", w.url+path)...).Output()
	if err != nil {
		w.Fatalf("chromium, which must be on the PATH: %v", err)
	}
	dom = regexp.MustCompile(`(?s)<script id="view".*?</script>`).ReplaceAllString(string(out), "")
	text := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(dom, ""))
	for _, want := range want {
		if !strings.Contains(text, want) {
			w.Errorf("the page %s does not say %q:\n%s", path, want, text)
		}
	}
	if planted := regexp.MustCompile(`<(img|b) id="planted"|(src|href)="(\w+:|//)`).FindString(dom); planted != "" {
		w.Errorf("the page %s has %s", path, planted)
	}
	return dom
}

func TestDashboardAndStatusOfRealPipelines(t *testing.T) {
	ports := natstest.FreePorts(t, 4)
	server := natstest.Start(t)
	w := watched{t, filepath.Join(t.TempDir(), "millrace"), server.URL(), fmt.Sprintf("http://127.0.0.1:%d", ports[0])}
	out := t.TempDir()
	if built, err := exec.Command("go", "build", "-o", w.binary, "../cmd/millrace").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, built)
	}
	w.start("dashboard", "--http", fmt.Sprintf(":%d", ports[0]))
	w.await(w.url+"/readyz", "^ready")
	if code, _ := w.get(w.url+"/view.json", "rebound.example"); code != http.StatusForbidden {
		t.Errorf("another host's name gets %d", code)
	}
	w.browse("/", "No pipelines yet", "None is running")

	w.run("", "create", "orders", "--to", out, "--window", "1s", "--key", "user", "--aggregate", "sum(n)", "--key-groups", "16")
	w.run("", "create", "strays", "--key", "user", "--aggregate", "count", "--skip-shuffle")
	w.run("", "create", "unserved", "--key", "user", "--handler", "absent")
	if text := w.run("", "status", "orders"); !strings.Contains(text, "orders: BLOCKED") || !strings.Contains(text, "start `millrace writer`") {
		t.Errorf("with no service, status says:\n%s", text)
	}
	w.start("writer", "--http", fmt.Sprintf(":%d", ports[1]))
	w.start("finalizer", "--http", fmt.Sprintf(":%d", ports[2]))
	w.start("keyed-worker", "--http", fmt.Sprintf(":%d", ports[3]), "--pipeline", "orders")
	w.start("keyed-worker")
	js := server.JetStream()
	for _, m := range [][2]string{
		{"orders.in", `{"user":"ann","n":1}`},
		{"orders.in", `{"user":"bob","n":"` + hostileText + `"}`},
		{"orders.in", hostileText + "\u202e\x1b[2J"},
		{"strays.in.0", `{"user":"<b id=planted>"}`},
	} {
		if _, err := js.Publish(t.Context(), "millrace."+m[0], []byte(m[1])); err != nil {
			t.Fatal(err)
		}
	}

	w.await(w.url+"/view.json?pipeline=orders", `"commits":\[`, `"stage":"files"`, `"stage":"keyed".*"stage":"keyed"`,
		`"id":"[^"]+","groups":\[\d.*"id":"[^"]+","groups":\[\d`, `"unowned":\[\]`, `{"name":"strays","health":"halted"}`)
	dom := w.browse("/?pipeline=orders", "Recent commits", "8 groups", "invalid JSON", hostileText+`\u202e\x1b[2J`, "files · sequence 3", "keyed · sequence 2")
	if cells, lines := strings.Count(dom, `data-tip="Group `), strings.Count(dom, `class="line" d="M`); cells != 16 || lines != 4 {
		t.Errorf("the page has %d key groups and %d charts, want 16 and 4", cells, lines)
	}
	w.browse("/?pipeline=strays", "Halted", "<b id=planted>", "millrace update strays")
	w.browse("/?pipeline=unserved", `no live keyed-worker has the handler "absent"`)

	w.await(w.url+"/metrics", `millrace_pipeline_halted{pipeline="strays"} 1`)
	docs, err := os.ReadFile("../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, port := range ports {
		url := fmt.Sprintf("http://127.0.0.1:%d/metrics", port)
		w.await(url, `millrace_stage_dead_letters_total{pipeline="orders",stage="keyed"} 2`)
		_, metrics := w.get(url, "")
		for _, match := range regexp.MustCompile(`# TYPE (millrace_\w+)`).FindAllStringSubmatch(metrics, -1) {
			if !bytes.Contains(docs, []byte("`"+match[1]+"`")) {
				t.Errorf("docs/monitoring.md does not list %s", match[1])
			}
		}
	}
	reports := json.NewDecoder(w.start("status", "--watch", "--json", "--interval", "200ms"))
	var first, second status.Report
	if err := reports.Decode(&first); err != nil || first.Pipeline("strays").Halt == nil || len(first.Processes) != 4 {
		t.Errorf("the first report is %+v, %v", first, err)
	}
	if err := reports.Decode(&second); err != nil || !second.Time.After(first.Time) {
		t.Errorf("the second report is %+v, %v", second, err)
	}
}
