//go:build integration

package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/browsertest"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

var (
	laptop = browsertest.Screen{Width: 1366, Height: 768}
	phone  = browsertest.Screen{Width: 360, Height: 740, Touch: true}
)

// site is a dashboard of 30 pipelines, of which the last by name is halted, in a browser.
type site struct {
	*browsertest.Tab
	t         *testing.T
	url       string
	pipelines map[string]*control.Pipeline
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func newSite(t *testing.T) site {
	js := natstest.Start(t).JetStream()
	s := site{Tab: browsertest.Start(t), t: t, pipelines: map[string]*control.Pipeline{}}
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", MaxMsgs: 5000})
	s.must(err)
	keyed := spec.Keyed{Key: "customer", Aggregate: "count", KeyGroups: 2}
	s.pipelines["orders"] = controltest.Create(t, js, spec.Spec{
		Name: "orders", Source: spec.Source{Stream: "ORDERS"}, Files: spec.Files{To: t.TempDir()}, EventTime: spec.EventTime{Window: time.Minute}, Keyed: keyed,
	})
	for i := range 29 {
		name := fmt.Sprintf("region-%02d", i)
		s.pipelines[name] = controltest.Create(t, js, spec.Spec{Name: name, Keyed: keyed})
	}
	for _, p := range s.pipelines {
		s.must(p.Report(t.Context(), control.Keyed, control.Progress{Workers: []control.Worker{{ID: "node1", Groups: []int{0, 1}}}}))
	}
	s.must(s.pipelines["region-28"].Halt(t.Context(), control.KeyedWorker, &control.Halt{Reason: "a stray key"}))
	s.report(123_456_789)
	for n := range int64(3) {
		event := commit.Event{
			V: commit.Version, Header: commit.Header{Commit: 104_320 + n, WindowStart: "2026-03-14T09:58:00Z", Pane: int(n)}, Parts: 1,
			Files: []commit.Entry{{Name: "part-0.parquet", Size: 987_654_321, Records: 12_345_678}},
		}
		committed := s.pipelines["orders"].Committed()
		_, err := committed.Publish(t.Context(), streams.Message{Subject: committed.Subject(), Data: event.Encode()})
		s.must(err)
	}

	registry := controltest.Registry(t, js)
	process, err := json.Marshal(control.Process{V: 1, ID: "node1", Version: "v1.2.3", Started: time.Now(), Roles: []string{control.Writer, control.Finalizer, control.KeyedWorker}})
	s.must(err)
	lease, err := registry.Leases().Acquire(t.Context(), control.ProcessSubject("node1"), process)
	s.must(err)
	t.Cleanup(lease.Release)
	d := New(func(context.Context, *control.Pipeline, control.Stage, int) ([]deadletter.Letter, error) {
		return []deadletter.Letter{{Reason: "invalid JSON: it ends too soon", Seq: 7, Data: []byte(`{"id":`)}}, nil
	}, func(remedy string) string { return strings.ReplaceAll(remedy, "28`", "28 --js-domain hub`") })
	go d.Run(t.Context(), registry)
	natstest.Eventually(t, "the first reading", func() bool { return d.Ready() == nil })
	server := httptest.NewServer(d.Handler(http.NewServeMux(), "127.0.0.1:80"))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// report gives the files stage of "orders" so many records, and dead letters of nine causes.
func (s site) report(records int64) {
	progress := control.Progress{Records: records, Commits: 3, Files: 3, Bytes: 2_962_962_963, DeadLetters: 45, Causes: map[string]int64{}}
	progress.Passed = gap.Record{Start: 3, Gaps: []gap.Gap{gap.Of(1001, 1020)}}
	for i := range int64(9) {
		progress.Causes[fmt.Sprintf("field `f%d` is missing", i)] = 9 - i
	}
	s.must(s.pipelines["orders"].Report(s.t.Context(), control.Files, progress))
}

// says wants texts in what a reader can see of the page.
func (s site) says(texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if page := s.Eval("document.body.innerText"); !strings.Contains(page, text) {
			s.t.Errorf("the page does not say %q:\n%.600s", text, page)
		}
	}
}

func (s site) awaitText(text string) {
	s.t.Helper()
	s.Await(fmt.Sprintf("document.body?.innerText.includes(%q)", text))
}

func (s site) want(script, want string) {
	s.t.Helper()
	if got := s.Eval(script); got != want {
		s.t.Errorf("%s is %q, want %q", script, got, want)
	}
}

const (
	shownLinks = `[...document.querySelectorAll('a[href*="pipeline="]')].filter((a) => a.checkVisibility())`
	// crowded gives the texts that touch their neighbour in a table or among the figures, or leave the screen.
	crowded = `const box = (e) => { const r = new Range(); r.selectNodeContents(e); return r.getBoundingClientRect(); };
		const near = (a, b) => a.width && b.width && a.top < b.bottom && b.top < a.bottom && b.left - a.right < 8;
		[...document.querySelectorAll("td, .figures > div")].filter((e) =>
			box(e).right > document.documentElement.clientWidth || e.nextElementSibling && near(box(e), box(e.nextElementSibling))).map((e) => e.innerText).join("|")`
)

func TestInABrowser(t *testing.T) {
	s := newSite(t)
	// The steps share a browser, and the later ones change the pipelines.
	for _, screen := range []browsertest.Screen{laptop, phone} {
		for _, screen.Dark = range []bool{false, true} {
			s.everythingIsLegible(screen)
		}
	}
	s.aTapShowsThePipeline()
	s.aSelectionHoldsOnlyItselfAndSaysSo()
	s.theTitleIsCurrentInTheBackground()
}

func (s site) everythingIsLegible(screen browsertest.Screen) {
	look := func(name, query string) {
		s.Open(s.url+query, screen)
		s.Screenshot(fmt.Sprintf("%s-%d-dark-%t", name, screen.Width, screen.Dark))
		s.says("1 halted", "node1")
		s.want(crowded, "")
		s.want("document.documentElement.scrollWidth", fmt.Sprint(screen.Width))
		s.want(`Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128`, fmt.Sprint(screen.Dark))
	}
	look("all", "/")
	s.want(shownLinks+"[0].search", "?pipeline=region-28")
	s.says("29 keeping up")
	look("halted", "/?pipeline=region-28")
	s.says("Remedy: mend the cause, then run millrace update region-28 --js-domain hub")
	look("orders", "/?pipeline=orders")
	s.says("123,456,789", "45 pending", "f0 is missing", "f8 is missing", "12,345,678",
		"100%: 5,000 messages until", "at sequence 3", "20 messages removed unread, at 1,001–1,020")
}

func (s site) aTapShowsThePipeline() {
	s.Open(s.url, phone)
	s.Tap(shownLinks + `.find((a) => a.search === "?pipeline=region-20")`)
	s.Await(`document.querySelector("h1")?.innerText === "region-20"`)
	s.want(`const r = document.querySelector("h1").getBoundingClientRect(); r.top >= 0 && r.bottom < innerHeight / 2`, "true")

	// What a pointer shows by hovering, a finger shows by touching.
	s.Tap(`document.querySelector(".heat i")`)
	s.awaitText("Group 0 ·")
}

func (s site) aSelectionHoldsOnlyItselfAndSaysSo() {
	s.Open(s.url+"/?pipeline=orders", phone)
	selectText := func(text string) {
		s.Eval(fmt.Sprintf(`getSelection().selectAllChildren([...document.querySelectorAll("main *")].findLast((e) => e.textContent === %q))`, text))
	}
	selectText("customer")
	s.report(123_456_790)
	s.awaitText("123,456,790")
	s.want("getSelection().toString()", "customer")

	selectText("123,456,790")
	s.report(123_456_791)
	s.awaitText("while text in it is selected")
	s.Screenshot("held")
	s.want("getSelection().toString()", "123,456,790")
	s.Tap(`document.querySelector("button")`)
	s.awaitText("123,456,791")
	s.want(`document.body.innerText.includes("is selected")`, "false")
}

func (s site) theTitleIsCurrentInTheBackground() {
	s.Open(s.url+"/?pipeline=orders", laptop)
	s.want("document.title", "(1 halted) orders: keeping up · Millrace")
	s.Eval(`Object.defineProperty(document, "hidden", {value: true})`)
	s.must(s.pipelines["orders"].Halt(s.t.Context(), control.Writer, &control.Halt{Reason: "a stray key"}))
	s.Await(`document.title === "(2 halted) orders: halted · Millrace"`)
}
