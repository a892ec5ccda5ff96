//go:build integration

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// hostileText would add elements to a page that took it for HTML.
const hostileText = `</script><img id=planted src=icon.svg><b id=planted>x</b><!--`

// watched is a dashboard, and a shell in which to run what it shows.
type watched struct {
	*testing.T
	shell proctest.Shell
	url   string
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
	proctest.Eventually(w, fmt.Sprintf("%s matches %q", url, patterns), func() bool {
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
	// Chromium makes a socket in TMPDIR, and a test's own folder is too long a path for one.
	out := w.shell.With("TMPDIR="+os.TempDir()).Exec("chromium", append(args, "--dump-dom", w.url+path)...).Want(0).Stdout()
	dom = regexp.MustCompile(`(?s)<script id="view".*?</script>`).ReplaceAllString(out, "")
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
	server, out := proctest.StartNATS(t), t.TempDir()
	addresses := []string{proctest.Address(t), proctest.Address(t), proctest.Address(t), proctest.Address(t)}
	w := watched{t, proctest.NewShell(t, "NATS_URL="+server.URL()), "http://" + addresses[0]}
	dashboard := w.shell.Start("millrace", "dashboard", "--http", addresses[0])
	w.await(w.url+"/readyz", "^ready")
	if code, _ := w.get(w.url+"/view.json", "rebound.example"); code != http.StatusForbidden {
		t.Errorf("another host's name gets %d", code)
	}
	w.browse("/", "No pipelines yet")

	w.shell.Run("millrace", "create", "orders", "--to", out, "--window", "1s", "--key", "user", "--aggregate", "sum(n)", "--key-groups", "16")
	w.shell.Run("millrace", "create", "strays", "--key", "user", "--aggregate", "count", "--skip-shuffle")
	w.shell.Run("millrace", "create", "unserved", "--key", "user", "--handler", "absent")
	if text := w.shell.Run("millrace", "status", "orders"); !strings.Contains(text, "orders: BLOCKED") || !strings.Contains(text, "start `millrace writer`") {
		t.Errorf("with no service, status says:\n%s", text)
	}
	w.shell.Start("millrace", "writer", "--http", addresses[1])
	w.shell.Start("millrace", "finalizer", "--http", addresses[2])
	w.shell.Start("millrace", "keyed-worker", "--http", addresses[3], "--pipeline", "orders")
	w.shell.Start("millrace", "keyed-worker")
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
		`"id":"[^"]+","groups":\[\d.*"id":"[^"]+","groups":\[\d`, `"unowned":\[\]`, `{"name":"strays","health":"halted"`)
	dom := w.browse("/?pipeline=orders", "Recent commits", "8 groups", "invalid JSON", hostileText+`\u202e\x1b[2J`, "files · sequence 3", "keyed · sequence 2")
	if cells, lines := strings.Count(dom, `data-tip="Group `), strings.Count(dom, `class="line" d="M`); cells != 16 || lines != 4 {
		t.Errorf("the page has %d key groups and %d charts, want 16 and 4", cells, lines)
	}
	w.browse("/?pipeline=strays", "Halted", "<b id=planted>", "Remedy: mend the publisher, and set the strays aside with millrace update strays --on-misaligned dead-letter")
	w.browse("/?pipeline=unserved", `no live keyed-worker has the handler "absent"`)

	w.shell.Run("millrace", "update", "orders", "--compression", "gzip")
	w.shell.Run("millrace", "pause", "orders")
	w.await(w.url+"/view.json?pipeline=orders", `"health":"paused"`)
	w.browse("/?pipeline=orders", "stopped after sequence 3", "Remedy: millrace resume orders", "Revisions", "compression")
	w.await(w.url+"/metrics", `millrace_pipeline_paused{pipeline="orders"} 1`, `millrace_pipeline_revision{pipeline="orders"} 2`)
	if text := w.shell.With("NATS_URL=").Run("millrace", "status", "--json", "--server", server.URL()); !strings.Contains(text, "resume orders --server "+server.URL()) {
		t.Errorf("the remedies do not reach this server: %s", text)
	}
	w.shell.Run("millrace", "resume", "orders")

	w.await(w.url+"/metrics", `millrace_pipeline_halted{pipeline="strays"} 1`)
	docs, err := os.ReadFile("../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, address := range addresses {
		url := "http://" + address + "/metrics"
		w.await(url, `millrace_stage_dead_letters_total{pipeline="orders",stage="keyed"} 2`)
		_, metrics := w.get(url, "")
		for _, match := range regexp.MustCompile(`# TYPE (millrace_\w+)`).FindAllStringSubmatch(metrics, -1) {
			if !bytes.Contains(docs, []byte("`"+match[1]+"`")) {
				t.Errorf("docs/monitoring.md does not list %s", match[1])
			}
		}
	}
	watch := w.shell.Start("millrace", "status", "--watch", "--json", "--interval", "200ms")
	proctest.Eventually(t, "two reports are printed", func() bool { return strings.Count(watch.Stdout(), "\n") >= 2 })
	watch.Stop()
	line, _, _ := strings.Cut(watch.Stdout(), "\n")
	var report status.Report
	if err := json.Unmarshal([]byte(line), &report); err != nil || len(report.Pipelines) != 3 || report.Pipeline("strays").Halt == nil {
		t.Errorf("the first report is %s, %v", line, err)
	}

	server.Nodes[0].Kill()
	w.await(w.url+"/readyz", "NATS is unreachable")
	w.browse("/?pipeline=orders", "Not live", "Recent commits")
	dashboard.Stop()
}
