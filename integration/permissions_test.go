//go:build integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/proctest"
)

// guardedNATS is a server with the users of docs/security.md.
type guardedNATS struct {
	*proctest.Process
	t       *testing.T
	shell   proctest.Shell
	address string
}

func startGuardedNATS(t *testing.T) *guardedNATS {
	page, err := os.ReadFile("../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)```conf\n(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("docs/security.md has no configuration")
	}
	g := &guardedNATS{t: t, shell: proctest.NewShell(t), address: proctest.Address(t)}
	server := g.shell
	for _, user := range regexp.MustCompile(`user: (\w+)`).FindAllStringSubmatch(string(block[1]), -1) {
		server = server.With(strings.ToUpper(user[1]) + "_PASSWORD=pass-" + user[1])
	}
	config := fmt.Sprintf("listen: %q\njetstream {store_dir: %q}\n%s", g.address, filepath.Join(server.Dir, "nats"), block[1])
	g.Process = server.Start("nats-server", "--config", putInput(t, server, "nats.conf", config))
	g.AwaitLog("Server is ready")
	return g
}

func (g *guardedNATS) url(user string) string {
	return fmt.Sprintf("nats://%s:pass-%[1]s@%s", user, g.address)
}

func (g *guardedNATS) as(user string) proctest.Shell {
	return g.shell.With("NATS_URL="+g.url(user), "MILLRACE_INBOX_PREFIX=_INBOX_"+user)
}

func (g *guardedNATS) connect(user string) jetstream.JetStream {
	conn, err := nats.Connect(g.url(user), nats.CustomInboxPrefix("_INBOX_"+user), nats.Timeout(time.Minute), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		g.t.Fatal(err)
	}
	return js
}

// run runs a command, and fails at the first refusal rather than at the time-out that follows it.
func (g *guardedNATS) run(user string, code int, args ...string) string {
	g.t.Helper()
	command := g.as(user).Start("millrace", args...)
	proctest.Eventually(g.t, command.String(), func() bool {
		exited := command.Exited()
		if refusal := regexp.MustCompile(`.*Violation.*`).FindString(g.Stderr()); refusal != "" {
			g.t.Fatalf("docs/security.md lacks a permission: %s", refusal)
		}
		return exited
	})
	return command.Want(code).Stdout()
}

func TestDocumentedNATSPermissions(t *testing.T) {
	g := startGuardedNATS(t)
	board := proctest.Address(t)
	services := []*proctest.Process{
		g.as("writer").Start("millrace", "writer"),
		g.as("finalizer").Start("millrace", "finalizer"),
		g.as("finalizer").Start("millrace", "finalizer"),
		g.as("worker").Start("ledger", "keyed-worker"),
		g.as("worker").Start("ledger", "keyed-worker"),
		g.as("viewer").Start("millrace", "dashboard", "--http", board),
	}
	application := g.connect("publisher")
	publish := func(subject, event string) {
		if _, err := application.Publish(t.Context(), subject, []byte(event)); err != nil {
			t.Fatal(err)
		}
	}
	want := func(got, part string) {
		t.Helper()
		if !strings.Contains(got, part) {
			t.Fatalf("got %.500q, want %q in it", got, part)
		}
	}

	// Both stages, inferred columns, outputs, dead letters, and a record too large for a message.
	g.run("operator", 0, "create", "books", "--to", "books", "--format", "csv", "--window", "1s", "--key", "account", "--handler", "ledger", "--key-groups", "4")
	g.run("operator", 0, "create", "refused", "--from", "books", "--key", "rule", "--aggregate", "count", "--key-groups", "4")
	publish("millrace.books.in", `{"account":"ann","cents":5}`)
	publish("millrace.books.in.eu", `{"account":"ann","cents":-9}`)
	publish("millrace.books.in", `broken`)
	g.run("operator", 0, "publish", "books", putInput(t, g.shell, "large.jsonl", `{"account":"bob","cents":1,"note":"`+strings.Repeat("x", 2<<20)+`"}`))
	g.run("operator", 0, "wait", "books")
	want(g.run("operator", 0, "update", "books", "--prefix", "revised"), "holds from source sequence")
	g.run("operator", 0, "pause", "books")
	want(g.run("operator", 0, "set", "books", "cy", `{"balance":3}`), `"balance":3`)
	g.run("operator", 0, "update", "books", "--key-groups", "3")
	g.run("operator", 0, "resume", "books")
	g.run("operator", 0, "export", "refused", "refused.state")
	g.run("operator", 0, "create", "copy", "--restore", "refused.state")
	want(g.run("operator", 0, "replay", "books"), "Replayed 2")
	g.run("operator", 0, "wait", "books")
	want(g.run("operator", 0, "dead-letters", "books", "--discard", "--json"), `"discarded":2,"freed":2`)
	g.run("operator", 0, "end", "books")
	g.run("operator", 0, "wait", "books")
	g.run("operator", 0, "wait", "refused")
	want(g.run("viewer", 0, "state", "books", "ann"), `"balance":5,"refused":1`)
	reader := g.connect("reader").Conn()
	for range 8 { // whichever worker gets it
		answer, err := reader.Request("millrace.books.get", []byte("ann"), time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		want(string(answer.Data), `"balance":5,"refused":1`)
	}
	want(g.run("viewer", 0, "state", "refused"), `{"key":"overdraft","state":{"count":1}}`)
	want(g.run("viewer", 0, "dead-letters", "books"), "broken")
	want(g.run("viewer", 0, "status"), "books")
	g.shell.Run("millrace", "verify", "books")
	proctest.Eventually(t, "the dashboard to show the dead letter", func() bool {
		status, view := httpGet(board, "/view.json?pipeline=books")
		return status == http.StatusOK && strings.Contains(view, "broken")
	})

	g.Stop()
	g.Restart()
	proctest.Eventually(t, "the server to be back", func() bool { return strings.Count(g.Stderr(), "Server is ready") == 2 })
	application = g.connect("publisher")

	// A stream of the user's own, a halt and its remedy, and an end that a service finishes.
	operator := g.connect("operator")
	if _, err := operator.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OWN", Subjects: []string{"millrace.own.in.*"}}); err != nil {
		t.Fatal(err)
	}
	g.run("operator", 0, "create", "strays", "--stream", "OWN", "--skip-shuffle", "--key", "k", "--aggregate", "count", "--key-groups", "2")
	publish("millrace.own.in.0", `{"k":"a"}`)
	publish("millrace.own.in.1", `{"k":"a"}`)
	g.run("operator", 1, "wait", "strays")
	g.run("viewer", 3, "audit", "--stream", "OWN", "--key", "k", "--key-groups", "2")
	g.run("operator", 0, "update", "strays", "--on-misaligned", "dead-letter")
	g.run("operator", 0, "wait", "strays")
	g.run("operator", 0, "create", "cut", "--to", "cut")
	registry := streams.Bind(operator, "MILLRACE")
	stored, err := registry.Last(t.Context(), "millrace.cut.spec")
	if err == nil {
		stored.Data = []byte(strings.Replace(string(stored.Data), `"phase":"open"`, `"phase":"ending"`, 1))
		_, err = registry.Publish(t.Context(), *stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	g.run("operator", 0, "wait", "cut")

	g.run("operator", 0, "create", "outside", "--external", "--to", "outside")
	pythonWriter(t, g.as("external"), "outside", "outside", "0", putInput(t, g.shell, "one", "{}"), "--inbox-prefix", "_INBOX_external").Want(0)
	g.run("operator", 0, "end", "outside", "--bundles", "1")
	g.run("operator", 0, "wait", "outside")

	g.run("operator", 0, "delete", "strays")
	for _, service := range services {
		service.Stop()
	}
	g.run("viewer", 0, "status")

	// Nobody has another role's part.
	for user, subjects := range map[string][]string{
		"reader":    {"millrace.refused.in", "$JS.API.STREAM.MSG.GET.OWN"},
		"publisher": {"millrace.books.get", "millrace.outside.results.x", "millrace.cut.spec", "$JS.API.STREAM.MSG.GET.OWN"},
		"writer":    {"millrace.books.committed", "millrace.books.state.x.0", "$JS.API.STREAM.DELETE.OWN"},
		"finalizer": {"millrace.outside.results.x", "millrace.refused.in"},
		"worker":    {"millrace.outside.results.x", "millrace.books.committed"},
		"viewer":    {"millrace.cut.spec", "$JS.API.STREAM.PURGE.OWN"},
	} {
		for _, subject := range subjects {
			conn := g.connect(user).Conn()
			ctx, cancel := context.WithTimeout(t.Context(), proctest.Deadline)
			err := errors.Join(conn.Publish(subject, nil), conn.FlushWithContext(ctx))
			if cancel(); err != nil || !errors.Is(conn.LastError(), nats.ErrPermissionViolation) {
				t.Errorf("%s may publish on %s (%v)", user, subject, err)
			}
		}
	}
}
