//go:build integration

package release

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/releasetest"
)

// surface is a set of things that a script may rely on, as one build showed them.
type surface map[string]bool

func (s surface) add(words ...string) { s[strings.Join(words, " ")] = true }

func (s surface) sorted() []string { return slices.Sorted(maps.Keys(s)) }

// keptIn also wants the release to have shown some examples, so that a check that sees nothing fails.
func (s surface) keptIn(t *testing.T, today surface, examples ...string) {
	t.Helper()
	for _, example := range examples {
		if !s[example] {
			t.Errorf("the check did not see %q in the release", example)
		}
	}
	for _, thing := range s.sorted() {
		if !today[thing] {
			t.Errorf("the release has %q, and today's build does not", thing)
		}
	}
}

func TestNoCommandOrFlagHasGone(t *testing.T) {
	t.Parallel()
	flags := func(b build) surface {
		s, flag := surface{}, regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S)?`)
		_, listing, _ := strings.Cut(b.run("--help"), "Usage:")
		for _, command := range append(regexp.MustCompile(`(?m)^  ([a-z][a-z-]+) +[A-Z]`).FindAllStringSubmatch(listing, -1), []string{"", ""}) {
			s.add("millrace", command[1])
			for _, f := range flag.FindAllStringSubmatch(b.run(command[1]+" --help"), -1) {
				if f[1] != "" {
					s.add(command[1], f[1], "for", f[2])
				}
				if f[3] != "" {
					f[2] += " VALUE"
				}
				s.add(command[1], f[2])
			}
		}
		return s
	}
	released, today := builds(t, proctest.NewShell(t))
	flags(released).keptIn(t, flags(today), "millrace dead-letters", "run --follow", "create -f for --file", "keyed-worker --index VALUE", " --version")
}

// addJSON adds the path and type of every value in a sequence of JSON documents.
func (s surface) addJSON(t *testing.T, source, documents string) {
	t.Helper()
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, field := range value {
				s.add("field", name)
				if _, counts := field.(map[string]any); counts && name == "causes" {
					field = map[string]any{} // its keys are sentences
				}
				walk(path+"."+name, field)
			}
		case []any:
			for _, element := range value {
				walk(path+"[]", element)
			}
		}
		s.add(source, path, fmt.Sprintf("%T", value))
	}
	for decoder := json.NewDecoder(strings.NewReader(documents)); decoder.More(); {
		var value any
		must(t, decoder.Decode(&value))
		walk("", value)
	}
}

// addHTTP adds the routes that answer, and each metric with its type and labels.
func (s surface) addHTTP(t *testing.T, server, address string) {
	t.Helper()
	for _, route := range []string{"/", "/healthz", "/readyz", "/metrics", "/debug/pprof/"} {
		response, err := http.Get("http://" + address + route)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != http.StatusNotFound {
			s.add(server, "route", route)
		}
		for _, m := range regexp.MustCompile(`(?m)^# TYPE (millrace_\w+) (\w+)`).FindAllStringSubmatch(string(body), -1) {
			s.add("metric", m[1])
			s.add(server, m[1], m[2])
		}
		for _, m := range regexp.MustCompile(`(?m)^(millrace_\w+)\{(.*)\}`).FindAllStringSubmatch(string(body), -1) {
			for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(m[2], -1) {
				s.add(server, m[1], "by", label[1])
			}
		}
	}
}

// show takes a build through every command that prints JSON, in the states that bring out the optional fields.
func show(b build, js jetstream.JetStream) surface {
	t, s := b.t, surface{}
	look := func(code int, command string) {
		t.Helper()
		s.addJSON(t, strings.Fields(command)[0], b.start(command).Want(code).Stdout())
	}
	lookOnce := func(name, text string) {
		t.Helper()
		b.await("status --json "+name, func(out string) bool {
			if !strings.Contains(out, text) {
				return false
			}
			s.addJSON(t, "status", out)
			return true
		})
	}
	publish := func(subject, body string) {
		t.Helper()
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{"Content-Type": {"application/json"}}})
		must(t, err)
	}
	b.write("in.jsonl", workload().Lines(0, batch))
	b.write("in.csv", []byte("key;amount;time\na;1,5;2026-03-14T09:00:00Z\nb;2,5;never\n"))
	look(0, "run in.csv --dry-run --json --to x --time time --window 1m --key key --aggregate sum(amount)")
	look(0, "run in.jsonl --json --to once"+aggregated)
	b.run("create both" + windowed + byRegion + aggregated)
	b.run("create idle --key key --handler absent")
	b.run("create strays --key key --aggregate count --skip-shuffle")
	look(0, "publish both in.jsonl --json")
	b.run("update both --commit-interval 20ms")
	look(0, "status --json")

	addresses := map[string]string{}
	for _, server := range []string{"writer --pprof", "finalizer", "keyed-worker --pipeline both --pipeline strays", "dashboard"} {
		name := strings.Fields(server)[0]
		addresses[name] = proctest.Address(t)
		defer b.start(server + " --http " + addresses[name]).Stop()
	}
	publish("millrace.both.in", "\xff")
	publish("millrace.strays.in.0", `{"key":"a"}`)
	b.run("wait both")
	awaitHalfDone(b)
	lookOnce("both", `"watermark"`)
	lookOnce("strays", `"halt"`)
	b.await("status --json both", func(out string) bool { return !regexp.MustCompile(`"commits": ?0`).MatchString(out) })
	for server, address := range addresses {
		proctest.Eventually(t, server+" to be ready", func() bool { return b.start("probe --http "+address).Wait() == 0 })
		s.addHTTP(t, server, address)
	}
	b.run("end both")
	b.run("wait both")
	look(0, "state both")
	look(0, "dead-letters both")
	look(0, "verify lake --json")

	manifests, err := filepath.Glob(filepath.Join(b.shell.Dir, "lake/_millrace/manifests/*"))
	must(t, err)
	for _, name := range manifests {
		data, err := os.ReadFile(name)
		must(t, err)
		s.addJSON(t, "manifest", string(data))
	}
	name, err := js.StreamNameBySubject(t.Context(), "millrace.both.committed")
	must(t, err)
	committed, err := js.Stream(t.Context(), name)
	must(t, err)
	for seq := range committed.CachedInfo().State.LastSeq {
		event, err := committed.GetMsg(t.Context(), seq+1)
		must(t, err)
		s.addJSON(t, "committed", string(event.Data))
	}
	must(t, os.RemoveAll(filepath.Join(b.shell.Dir, "lake/region=r0")))
	look(3, "verify lake --json")

	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	must(t, err)
	publish("s.0", `{"key":"a"}`)
	publish("s.0", `{}`)
	look(3, "audit --stream S --key key --json")
	return s
}

func TestNoJSONFieldMetricOrRouteHasGone(t *testing.T) {
	t.Parallel()
	var seen [2]surface
	for i := range seen {
		server := proctest.StartNATS(t)
		released, today := builds(t, proctest.NewShell(t, "NATS_URL="+server.URL()))
		seen[i] = show([]build{released, today}[i], server.JetStream())
	}
	seen[0].keptIn(t, seen[1], "status .pipelines[].halt.remedy string", "verify .problems[].kind string", "committed .files[].sha256 string",
		"writer millrace_writer_attempts_total by outcome", "dashboard route /")

	// What the release has, but shows only after faults that show does not stage, is looked for in today's source.
	source := goSource(t, root)
	for _, file := range []string{
		"status/report", "cli/summary", "target/report", "target/summary", "ingest/publish", "ingest/preview", "guard/audit",
		"record/deadletter", "commit/manifest", "commit/event",
	} {
		for _, tag := range matches(t, "internal/"+file+".go", `json:"(\w+)`) {
			if !seen[0]["field "+tag] && !regexp.MustCompile(`json:"`+tag+`[",]`).MatchString(source) {
				t.Errorf("the field %s of the release's %s has gone", tag, file)
			}
		}
	}
	for _, metric := range matches(t, "docs/monitoring.md", "(?m)^\\| `(millrace_\\w+)`") {
		if !seen[0]["metric "+metric] && !strings.Contains(source, strings.SplitN(metric, "_", 3)[2]+`"`) {
			t.Errorf("the release's metric %s has gone", metric)
		}
	}
}

// matches returns the pattern's group, wherever it matches in a file of the release.
func matches(t *testing.T, file, pattern string) (groups []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(releasetest.Source(t), file))
	must(t, err)
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		groups = append(groups, m[1])
	}
	if len(groups) == 0 {
		t.Fatalf("%s has no %s", file, pattern)
	}
	return groups
}

func goSource(t *testing.T, dir string) string {
	var source strings.Builder
	for file := range strings.FieldsSeq(tool(t, dir, "go", "list", "-f", "{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}", "./internal/...")) {
		text, err := os.ReadFile(file)
		must(t, err)
		source.Write(text)
	}
	return source.String()
}
