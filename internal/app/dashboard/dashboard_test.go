package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func request(handler http.Handler, method, url string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, url, nil))
	return response
}

func TestGuards(t *testing.T) {
	for _, test := range []struct {
		listen, method, url string
		want                int
	}{
		{"127.0.0.1:8080", "GET", "http://127.0.0.1:8080/", 200},
		{"127.0.0.1:8080", "GET", "http://LocalHost:9000/view.json", 200},
		{"[::1]:80", "GET", "http://[::1]/app.js", 200},
		{"127.0.0.1:8080", "GET", "http://rebound.example:8080/view.json", 403},
		{"localhost:8080", "GET", "http://127.0.0.1.example/", 403},
		{"0.0.0.0:8080", "GET", "http://dashboard.example:8080/", 200},
		{"127.0.0.1:8080", "POST", "http://localhost/", 405},
		{"127.0.0.1:8080", "GET", "http://localhost/index.html", 404},
	} {
		response := request(New(nil, nil).Handler(http.NewServeMux(), test.listen), test.method, test.url)
		if response.Code != test.want || !strings.HasPrefix(response.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("on %s, %s %s gives %d with %v, want %d", test.listen, test.method, test.url, response.Code, response.Header(), test.want)
		}
	}
}

func TestViewOfCommitsAndDeadLetters(t *testing.T) {
	server := natstest.Start(t)
	js := server.JetStream()
	p := controltest.Create(t, js, spec.Spec{Files: spec.Files{To: t.TempDir()}, Keyed: spec.Keyed{Key: "k", Aggregate: "count"}})
	const commits, parts = recentShown + 2, 2
	for n := range int64(commits * parts) {
		event := commit.Event{
			V: commit.Version, Header: commit.Header{Commit: n / parts}, Part: int(n % parts), Parts: parts,
			Files: []commit.Entry{{Name: "f", Size: 10, Records: 3}},
		}
		if _, err := p.Committed().Publish(t.Context(), streams.Message{Subject: p.Committed().Subject(), Data: event.Encode()}); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(
		p.Report(t.Context(), control.Files, control.Progress{Commits: commits, DeadLetters: 1}),
		p.Report(t.Context(), control.Keyed, control.Progress{DeadLetters: 1}),
	); err != nil {
		t.Fatal(err)
	}
	var reads atomic.Int64
	d := New(func(_ context.Context, _ *control.Pipeline, stage control.Stage, _ int) ([]deadletter.Letter, error) {
		if stage == control.Files {
			return nil, errors.New("access denied")
		}
		reads.Add(1)
		return []deadletter.Letter{{Reason: "</script>", Data: []byte("\xff" + strings.Repeat("é", 1000))}}, nil
	}, strings.Clone)
	handler := d.Handler(http.NewServeMux(), "localhost:80")
	look := func() (v view) {
		if err := json.Unmarshal(request(handler, "GET", "http://localhost/view.json").Body.Bytes(), &v); err != nil {
			t.Fatal(err)
		}
		return v
	}
	if v := look(); v.Error == "" || d.Ready() == nil {
		t.Errorf("before it has NATS, the view is %+v", v)
	}
	go d.Run(t.Context(), controltest.Registry(t, js))

	start := time.Now()
	natstest.Eventually(t, "the commits are shown", func() bool { return len(look().Recent.Commits) > 0 })
	v := look()
	rows, letters := v.Recent.Commits, v.Recent.DeadLetters
	if last := rows[len(rows)-1]; len(rows) != recentShown || rows[0].Commit != commits-1 || last.Files != parts || last.Records != 3*parts || last.Partial {
		t.Errorf("the commits are %+v", rows)
	}
	if want := `\xff` + strings.Repeat("é", maxTextShown/2-1) + "…"; len(letters) != 1 || letters[0].Data != want {
		t.Errorf("the dead letters are %+v", letters)
	}
	if !strings.Contains(v.Recent.DeadLetterError, "access denied") || len(v.Samples[control.Keyed]) == 0 || d.Ready() != nil {
		t.Errorf("the view is %+v", v)
	}
	for range 50 {
		if page := request(handler, "GET", "http://localhost/").Body.String(); strings.Count(page, "</script>") != strings.Count(index, "</script>") {
			t.Fatalf("a reason closes the script element:\n%s", page)
		}
	}
	if most := 1 + int64(time.Since(start)/recentEvery); reads.Load() > most {
		t.Errorf("the dead letters were read %d times, want at most %d", reads.Load(), most)
	}

	server.Stop(0)
	natstest.Eventually(t, "the outage shows", func() bool { return d.Ready() != nil })
	if v := look(); v.Error == "" || v.Pipeline == nil || len(v.Recent.Commits) == 0 {
		t.Errorf("in an outage the view is %+v, want the last one and an error", v)
	}
}

func TestThePastIsBounded(t *testing.T) {
	d, now := New(nil, nil), time.Now()
	report := func(id string) *status.Report {
		now = now.Add(time.Minute)
		return &status.Report{Time: now, Pipelines: []status.Pipeline{{Name: "p", ID: id, Stages: []status.Stage{{Name: control.Files}}}}}
	}
	for range 100 {
		d.remember(report("old"))
	}
	if got, want := len(d.pasts["old"].samples[control.Files]), int(chartHistory/time.Minute)+1; got != want {
		t.Errorf("%d samples are kept, want %d", got, want)
	}
	if d.remember(report("namesake")); len(d.pasts) != 1 || len(d.pasts["namesake"].samples[control.Files]) != 1 {
		t.Errorf("a deleted pipeline's past is kept: %v", d.pasts)
	}
}
