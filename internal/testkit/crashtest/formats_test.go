package crashtest

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/millrace/millrace/internal/app/embedded"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

var writeFormatFlag = flag.String("write-format", "", "first write testdata/format-`N`.zip with today's code")

// The archives fix these, and the workload, for good.
const (
	archivedEvents = 70
	archivedTarget = "/millrace-testdata/target" // nothing opens it: the test says where the target is now
)

func archivedShape() shape {
	s := filesSpec()
	s.To, s.Time, s.Window, s.Compression = archivedTarget, "time", time.Minute, "gzip"
	s.Key, s.Handler, s.KeyGroups, s.CommitInterval = "key", "tally", 2, 5*time.Millisecond
	return shape{name: "archived", specs: []spec.Spec{s}}
}

func TestTodaysCodeFinishesWhatEachFormatVersionLeftInMidFlight(t *testing.T) {
	t.Parallel()
	if *writeFormatFlag != "" {
		writeArchive(t, "testdata/format-"+*writeFormatFlag+".zip")
	}
	archives, _ := filepath.Glob("testdata/format-*.zip")
	if len(archives) < commit.Version {
		t.Fatalf("found %v, and the format has version %d: write its archive with -write-format", archives, commit.Version)
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) { finishArchive(t, archive) })
	}
}

func finishArchive(t *testing.T, archive string) {
	dir := t.TempDir()
	files, err := zip.OpenReader(archive)
	if err == nil {
		defer files.Close()
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	// The embedded server must open the directory. Faults need a server of their own.
	data, err := embedded.Open(t.Context(), embedded.Options{Dir: filepath.Join(dir, "data"), NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	data.Close()
	w := newWorld(t, archivedShape(), func(o *server.Options) { o.StoreDir = filepath.Join(dir, "data") })
	w.to = filepath.Join(dir, "target")
	w.movedTo = w.to
	w.ledger.Ack(0, archivedEvents)
	w.look()
	if w.ledger.CheckFiles(oracle.Dir(w.to), time.Minute) == nil {
		t.Fatal("the archive has nothing left to do")
	}

	p, today := w.pipeline("events"), w.newProcess("today", faults.Silence).serve()
	w.must(w.publish(t.Context(), p, 50, archivedEvents)) // known by its content, and not added again
	w.must(w.publish(t.Context(), p, archivedEvents, archivedEvents+10))
	w.must(p.End(t.Context(), 0))
	w.finish(today)
}

// writeArchive leaves something of every stored kind: finished commits and a
// checkpoint; a plan half carried out; results that wait; a state commit whose
// outputs are not relayed; and input that no stage has read.
func writeArchive(t *testing.T, archive string) {
	dir := t.TempDir()
	w := newWorld(t, archivedShape(), func(o *server.Options) { o.StoreDir = filepath.Join(dir, "data") })
	w.to = filepath.Join(dir, "target")
	w.movedTo = w.to
	p, old := w.create(), w.newProcess("old", faults.Silence).serve()
	w.must(w.publish(t.Context(), p, 0, 25))
	w.must(w.catchUp(t.Context(), p))

	var copied sync.Once
	old.Fail(func(op faults.Op) bool {
		fails := op.Kind == faults.Copy && strings.Contains(op.Key, "part-")
		if fails {
			copied.Do(func() { fails = false })
		}
		return fails || strings.HasPrefix(op.Key, p.Out().Subject())
	}, faults.FailBefore)
	w.must(w.publish(t.Context(), p, 25, 50))
	natstest.Eventually(t, "a copy and a relay to fail", func() bool {
		failed := map[faults.Kind]bool{}
		for _, op := range old.Fired() {
			failed[op.Kind] = true
		}
		return failed[faults.Copy] && failed[faults.Publish]
	})
	old.kill()
	old.running.Wait()
	w.must(w.publish(t.Context(), p, 50, archivedEvents))
	if progress, err := p.Progress(t.Context(), control.Files); err != nil || progress.Commits == 0 {
		t.Fatalf("no commit is finished: %+v, %v", progress, err)
	}
	w.nats.Stop(0)

	var packed bytes.Buffer
	zipped := zip.NewWriter(&packed)
	host, _ := os.Hostname()
	w.must(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		w.must(err)
		if bytes.Contains(content, []byte(filepath.Dir(dir))) || bytes.Contains(content, []byte(host+"-")) {
			t.Fatalf("%s names this machine, or a path on it", name)
		}
		file, err := zipped.Create(name)
		w.must(err)
		_, err = file.Write(content)
		return err
	}))
	w.must(zipped.Close())
	w.must(os.MkdirAll(filepath.Dir(archive), 0o777))
	w.must(os.WriteFile(archive, packed.Bytes(), 0o666))
}
