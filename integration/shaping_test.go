//go:build integration

package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// pushEvents has the shape of GitHub's events, over three days.
func pushEvents() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var out bytes.Buffer
	for i := range 400 {
		kind, commits := []string{"PushEvent", "PushEvent", "CreateEvent", "OtherEvent"}[random.IntN(4)], make([]string, random.IntN(4))
		for j := range commits {
			email := []string{`"Ann@Example.com"`, `"zoë@EXAMPLE.org"`, fmt.Sprintf(`"u%d@example.com"`, i), "null"}[random.IntN(4)]
			commits[j] = fmt.Sprintf(`{"sha":"%040x","author":{"email":%s,"name":"n"},"message":"a\n\"b\""}`, random.Uint64(), email)
		}
		payload := fmt.Sprintf(`{"size":%d,"commits":[%s]}`, len(commits)*random.IntN(8), strings.Join(commits, ","))
		if kind == "CreateEvent" {
			payload = `{"ref":null}`
		}
		fmt.Fprintf(&out, `{"id":"%d","type":%q,"repo":{"id":%d,"name":"o/r%d","url":"u"},"payload":%s,"created_at":"2021-07-%dT%02d:00:00Z"}`+"\n",
			i, kind, 4_000_000_000+i%17, i%17, payload, 20+i%3, i%24)
	}
	return out.Bytes()
}

const commitsQuery = `
SELECT strftime(t, '%Y-%m-%d'), epoch(t)::BIGINT, j->>'$.repo.id', j->>'$.repo.name', j->>'$.repo.url', c->>'sha', coalesce(sha256(lower(c->>'$.author.email')), 'None')
FROM (SELECT json AS j, (json->>'created_at')::TIMESTAMP AS t, unnest(json->'$.payload.commits[*]') AS c FROM read_ndjson_objects('events.jsonl'))
WHERE (j->>'type') = 'PushEvent' AND (j->>'$.payload.size')::INT > 0`

const tableQuery = `
SELECT dt, epoch(created_at)::BIGINT, repo.id, repo.name, repo.url, sha, coalesce(author, 'None') FROM 'out/*/*.parquet' WHERE _extra IS NULL`

const readTable = `
import sys
if sys.argv[1] == "pyarrow":
    import pyarrow.parquet
    rows = pyarrow.parquet.read_table("out").to_pylist()
else:
    import polars
    rows = polars.read_parquet("out/*/*.parquet", hive_partitioning=True).to_dicts()
for r in rows:
    assert list(r) == ["created_at", "repo", "sha", "author", "_extra", "dt"], list(r)
    print(r["dt"], int(r["created_at"].timestamp()), r["repo"]["id"], r["repo"]["name"], r["repo"]["url"], r["sha"], r["author"], sep="|")
`

// TestShapedEventsAreOneTable also takes the real events that MILLRACE_TEST_EVENTS names.
func TestShapedEventsAreOneTable(t *testing.T) {
	t.Parallel()
	inputs := map[string][]byte{"generated": pushEvents()}
	if name := os.Getenv("MILLRACE_TEST_EVENTS"); name != "" {
		var err error
		if inputs["real"], err = os.ReadFile(name); err != nil {
			t.Fatal(err)
		}
	}
	for name, events := range inputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shell := proctest.NewShell(t)
			if err := os.WriteFile(filepath.Join(shell.Dir, "events.jsonl"), events, 0o644); err != nil {
				t.Fatal(err)
			}
			shell.Run("millrace", "run", "events.jsonl", "--to", "out", "--format", "parquet", "--time", "created_at", "--destination", "dt=%F",
				"--explode", "payload.commits", "--where", `type == "PushEvent" && payload.size > 0`,
				"--set", "author=sha256(lower(payload.commits.author.email))", "--set", "sha=payload.commits.sha", "--select", "created_at,repo,sha,author", "--nested")
			rows := func(program string, args ...string) []string {
				return slices.Sorted(strings.Lines(shell.Exec(program, args...).Want(0).Stdout()))
			}
			want := rows("duckdb", "-list", "-noheader", "-c", commitsQuery)
			if len(want) < 100 {
				t.Fatalf("DuckDB finds only %d commits", len(want))
			}
			for reader, got := range map[string][]string{
				"DuckDB": rows("duckdb", "-list", "-noheader", "-c", tableQuery), "pyarrow": rows("python", "-c", readTable, "pyarrow"), "Polars": rows("python", "-c", readTable, "polars"),
			} {
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("%s reads another table:\n%.2000s", reader, diff)
				}
			}
			var sum struct{ Records, Filtered, Exploded int }
			if err := json.Unmarshal([]byte(shell.Run("millrace", "verify", "out", "--json")), &sum); err != nil {
				t.Fatal(err)
			}
			if read := bytes.Count(events, []byte("\n")); sum.Records != len(want) || read+sum.Exploded != sum.Records+sum.Filtered {
				t.Errorf("%d events gave %d rows, and the manifests have %+v", read, len(want), sum)
			}
		})
	}
}

func wantIn(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %s in:\n%s", pattern, text)
		}
	}
}

// TestAnElementIsReplayedAlone mends a pipeline whose expression fails on one element of a compressed message.
func TestAnElementIsReplayedAlone(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	js, shell := server.JetStream(), proctest.NewShell(t, "NATS_URL="+server.URL())
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in"}}); err != nil {
		t.Fatal(err)
	}
	var body bytes.Buffer
	zip := gzip.NewWriter(&body)
	fmt.Fprint(zip, `{"items":[{"sku":"a","price":1},{"sku":"b","price":"free"},{"sku":"a","price":2}]}`)
	if err := zip.Close(); err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{body.Bytes(), body.Bytes()[:20], nil} {
		m := &nats.Msg{Subject: "in", Header: nats.Header{"Content-Encoding": {"gzip"}, "Rate": {"10"}}, Data: data}
		if _, err := js.PublishMsg(t.Context(), m); err != nil {
			t.Fatal(err)
		}
	}
	const rate = ` * field("header:Rate")`
	shell.Run("millrace", "create", "p", "--stream", "IN", "--to", "out", "--window", "1s", "--explode", "items", "--set", "cost=items.price"+rate,
		"--select", "cost", "--key", "items.sku", "--aggregate", "sum(cost)", "--key-groups", "2")
	for _, role := range []string{"writer", "finalizer", "keyed-worker"} {
		shell.Start("millrace", role)
	}
	shell.Run("millrace", "wait", "p")
	wantIn(t, shell.Run("millrace", "dead-letters", "p", "--stage", "keyed"),
		`"element":2,.*"headers":\{"Rate":\["10"\]\},"data":"\{\\"items\\":\[\{\\"sku\\":\\"b\\",\\"price\\":\\"free\\"\}\]\}"`, `cannot be expanded.*"Content-Encoding":\["gzip"\]`)

	shell.Run("millrace", "update", "p", "--set", `cost=(items.price == "free" ? 0 : items.price)`+rate)
	shell.Run("millrace", "wait", "p")
	shell.Run("millrace", "replay", "p", "--reason", "not a number")
	shell.Run("millrace", "end", "p")
	shell.Run("millrace", "wait", "p")
	wantIn(t, shell.Run("millrace", "state", "p"), `^\{"key":"a","state":\{"sum\(cost\)":30\}\}\n\{"key":"b","state":\{"sum\(cost\)":0\}\}\n$`)
	wantIn(t, shell.Exec("sh", "-c", "sort out/*.jsonl").Want(0).Stdout(), `^\{"cost":0\}\n\{"cost":10\}\n\{"cost":20\}\n$`)
	wantIn(t, shell.Run("millrace", "verify", "out"), "1 empty message", "OK: 3 records")
}

// TestCountsAreExactAcrossKills kills every service again and again while it shapes a stream.
func TestCountsAreExactAcrossKills(t *testing.T) {
	t.Parallel()
	const rounds, messages = 3, 500
	server := natstest.Start(t)
	js, shell := server.JetStream(), proctest.NewShell(t, "NATS_URL="+server.URL())
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*"}}); err != nil {
		t.Fatal(err)
	}
	// A distinct count needs whole records across the shuffle.
	pipelines := map[string]string{"shuffled": "--key-groups 3 --to out --window 1s --bundle-size 4KiB", "direct": "--key-groups 1 --skip-shuffle"}
	for name, flags := range pipelines {
		shell.Run("millrace", append([]string{"create", name, "--stream", "IN", "--explode", "l", "--where", "l != 0", "--set", "k=l % 2",
			"--key", "k", "--aggregate", "sum(l),count(distinct l)"}, strings.Fields(flags)...)...)
	}
	serve := func() []*proctest.Process {
		return []*proctest.Process{shell.Start("millrace", "writer"), shell.Start("millrace", "finalizer"), shell.Start("millrace", "keyed-worker")}
	}
	for round := range rounds {
		services := serve()
		for i := range messages {
			if _, err := js.Publish(t.Context(), "in.0", []byte([]string{`{"l":[1,0,2,"x",3]}`, `{"l":[]}`, ``, `{"l":[5]}`}[i%4])); err != nil {
				t.Fatal(err)
			}
			if i == messages/2 && round > 0 {
				shell.Run("millrace", "wait", "direct") // so that the kill finds some work committed and some in hand
			}
		}
		for _, service := range services {
			service.Kill()
		}
	}
	serve()
	const n = rounds * messages / 4
	type counts struct {
		Records, Filtered, Exploded, Empty int
		DeadLetters                        int `json:"dead_letters"`
	}
	want := counts{4 * n, 2 * n, 4 * n, n, n}
	for name := range pipelines {
		shell.Run("millrace", "end", name)
		shell.Run("millrace", "wait", name)
		var status struct{ Pipelines []struct{ Stages []counts } }
		if err := json.Unmarshal([]byte(shell.Run("millrace", "status", name, "--json")), &status); err != nil {
			t.Fatal(err)
		}
		if stages := status.Pipelines[0].Stages; len(stages) == 0 || slices.ContainsFunc(stages, func(got counts) bool { return got != want }) {
			t.Errorf("%s has %+v, want %+v", name, stages, want)
		}
		wantIn(t, shell.Run("millrace", "state", name, "1"), fmt.Sprintf(`"sum\(l\)":%d,"count\(distinct l\)":3`, 9*n))
	}
	var verified counts
	if err := json.Unmarshal([]byte(shell.Run("millrace", "verify", "out", "--json")), &verified); err != nil || verified != want {
		t.Errorf("the manifests have %+v, want %+v: %v", verified, want, err)
	}
}
