package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/pipeline/control"
)

func storeJobs() []job {
	return []job{{
		"hung-bucket", "Nine pipelines of 1M events on one writer, alone and beside a tenth whose bucket takes no write",
		[]side{{"alone", besideAHungBucket(false), once}, {"beside", besideAHungBucket(true), once}},
		[]figure{relative("beside", "alone", rate, atLeast(0.8)), relative("beside", "alone", peak)},
	}}
}

// hanging points the trial at a proxy of its bucket that never answers a write of a temp object under the prefix.
func (t *trial) hanging(prefix string) {
	bucket := &url.URL{Scheme: "http", Host: t.bucket().address}
	proxy := httputil.NewSingleHostReverseProxy(bucket)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, prefix+"/_millrace/temp/") {
			<-t.ctx.Done()
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.cleanup(server.Close)
	t.useEndpoint(server.Listener.Addr().String())
}

func besideAHungBucket(hung bool) func(*trial) {
	const well = 9
	return func(t *trial) {
		w := t.sized(events(million))
		c, to := t.source(source{w, 100}), t.s3Target()
		t.hanging("hung")
		var names []string
		for i := range well {
			names = append(names, t.name+strconv.Itoa(i))
		}
		if hung {
			names = append(names, t.name+"hung")
		}
		for _, name := range names {
			t.command(c, "create", name, append(flags(gzipByType), "--stream", sourceStream, "--to", to+"/"+name)...)
			t.command(c, "end", name)
		}
		finalizer := t.service(c, control.Finalizer).awaitReady()
		var writer *process
		t.measure(well*w.events, func() *process {
			writer = t.service(c, control.Writer)
			for _, name := range names[:well] {
				t.command(c, "wait", name)
			}
			return writer
		})
		writer.kill()
		finalizer.stop()
		for _, name := range names[:well] {
			t.checkTarget(to+"/"+name, w)
		}
		for _, name := range names {
			t.exec(t.millrace, append([]string{"delete", name}, c.flags()...)...)
		}
	}
}
