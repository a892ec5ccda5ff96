package run

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/ingest"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestARunThatReadsInPlaceAndIsGivenAgain(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	text := bytes.Repeat([]byte(`{"k":1,"pad":"`+strings.Repeat("x", 1000)+`"}`+"\n"), 17<<10)
	var zipped bytes.Buffer
	w, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	_, err := w.Write(text)
	plain, compressed := filepath.Join(t.TempDir(), "a.jsonl"), filepath.Join(t.TempDir(), "a.jsonl.gz")
	must(errors.Join(err, w.Close(), os.WriteFile(plain, text, 0o600), os.WriteFile(compressed, zipped.Bytes(), 0o600)))

	registry := controltest.Registry(t, natstest.Start(t).JetStream())
	resolve := func(path string, overwrite bool) (*Job, *control.Pipeline) {
		j := &Job{Alone: true, Overwrite: overwrite, Registry: registry}
		j.Spec.Name, j.Spec.Key, j.Spec.Aggregate = "test", "k", "count"
		must(j.Check(Host{}, []string{path}))
		j.Inputs, err = ingest.Open(t.Context(), []string{path}, nil, ingest.Options{})
		must(err)
		t.Cleanup(j.Inputs.Close)
		must(j.Complete(t.Context()))
		p, _, err := j.Resolve(t.Context())
		must(err)
		return j, p
	}

	j, first := resolve(plain, false)
	if !first.Spec.Has(spec.InPlace) {
		t.Fatal("a build that cannot read in place may begin to serve the pipeline")
	}
	if copied, err := first.State().Copy(); err != nil || bytes.Contains(copied, []byte(spec.InPlace)) {
		t.Errorf("a target would keep %s, error %v", copied, err)
	}
	j.lend(first)
	_, err = Publish(t.Context(), j.Inputs, first, nil)
	must(err)
	if _, p := resolve(plain, true); p.ID != first.ID {
		t.Error("--overwrite started again, where the run could go on")
	}
	if _, p := resolve(compressed, false); p.ID != first.ID {
		t.Error("the run started again without --overwrite")
	}
	_, second := resolve(compressed, true)
	if second.ID == first.ID {
		t.Fatal("--overwrite did not start again, where the run cannot go on")
	}

	j, p := resolve(plain, false)
	if j.lend(p); p.ID != second.ID || p.InPlace() != nil {
		t.Error("a pipeline that any build may be serving has come to read in place")
	}
}
