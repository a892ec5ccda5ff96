package writer

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/share"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/controltest"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/natstest"
	"github.com/millrace/millrace/objstore/dir"
)

func TestSeveralWritersWriteEveryRecordOnceInOrder(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}", BundleSize: 64 << 10}})
	first, _ := r.start()
	second, _ := r.start()
	all, want := events(3000, 5)
	r.publish(50, all...)
	results := r.finish()
	if diff := cmp.Diff(want, r.lines(results)); diff != "" {
		t.Errorf("%.2000s", diff)
	}
	if n := results[len(results)-1].Bundle; n < 5 {
		t.Errorf("only %d bundles", n+1)
	}
	check(t, r.p.Report(t.Context(), control.Files, control.Progress{Done: true}))
	check(t, errors.Join(<-first, <-second))
}

func TestEmptyPipelineAnnouncesOneMarker(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "parquet"}})
	r.start()
	if results := r.finish(); len(results) != 1 || len(results[0].Files) > 0 || r.faults.Count() > 0 {
		t.Errorf("%d store operations, and %+v", r.faults.Count(), results)
	}
}

func TestFullBufferSpillsTheSameWayEveryTime(t *testing.T) {
	all, want := events(4000, 40)
	var sums [2][]string
	for i := range sums {
		r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
		r.service.buffer = 256 << 10
		r.publish(100+i*300, all...)
		r.start()
		results := r.finish()
		if diff := cmp.Diff(want, r.lines(results)); diff != "" {
			t.Fatalf("%.2000s", diff)
		}
		for _, result := range results {
			for _, f := range result.Files {
				sums[i] = append(sums[i], f.Temp[strings.LastIndex(f.Temp, "-"):]+f.SHA256)
			}
		}
	}
	if len(sums[0]) <= len(want) || !slices.Equal(sums[0], sums[1]) {
		t.Errorf("%d and %d files, equal: %t", len(sums[0]), len(sums[1]), slices.Equal(sums[0], sums[1]))
	}
}

func TestBusyFileIsCompressedAsItGrows(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", Columns: "id:int", Compression: "gzip"}})
	all, _ := events(25_000, 1)
	r.service.buffer = 4 << 20 // less than the rows
	r.publish(1000, all...)
	r.start()
	files := r.finish()[0].Files
	z := must(gzip.NewReader(bytes.NewReader(r.open(files[0]))))
	z.Multistream(false)
	rows := must(csv.NewReader(z).ReadAll())
	if len(files) != 1 || len(rows) != 1+len(all) {
		t.Fatalf("%d files, and %d rows in the first", len(files), len(rows))
	}
	for i, row := range rows[1:] {
		if row[0] != strconv.Itoa(i) {
			t.Fatalf("row %d is %q", i, row)
		}
	}
}

func TestShardsFillEvenly(t *testing.T) {
	for name, c := range map[string]struct {
		pack int
		size spec.Size
	}{"one bundle": {42, 0}, "a bundle for each record": {1, 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, spec.Spec{Files: spec.Files{Shards: 7, BundleSize: c.size}})
			all, _ := events(42, 1)
			r.publish(c.pack, all...)
			r.start()
			got := make([]int64, 7)
			for _, result := range r.finish() {
				for _, f := range result.Files {
					got[*f.Shard] += f.Records
				}
			}
			if !slices.Equal(got, slices.Repeat([]int64{6}, 7)) {
				t.Errorf("records by shard: %v", got)
			}
		})
	}
}

func TestDeadLettersKeepTheirBytesAndNameTheField(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", Columns: "n:int", Destination: "{d}/%Y"}, EventTime: spec.EventTime{Time: "at"}})
	bad := []string{`{"n":`, `{"n":1}`, `{"n":1,"at":"soon"}`, `{"n":1.5,"at":"2026-01-01"}`, `{"n":2.5,"at":"2026-01-01"}`}
	r.publish(10, append(slices.Clone(bad), `{"n":7,"at":"2026-01-01","d":"x"}`)...)
	r.start()
	results := r.finish()
	if len(results) != 2 || results[0].Destination != "x/2026" || results[0].Files[0].Records != 1 {
		t.Fatalf("%+v", results)
	}
	file := results[1].DeadLetters[0]
	lines := slices.Collect(strings.Lines(string(r.open(file.File))))
	if len(lines) != len(bad) || file.Records != int64(len(bad)) || len(file.Causes) != 4 {
		t.Fatalf("%+v holds %q", file, lines)
	}
	for i, want := range []string{"invalid JSON", "`at`", "`at`", "`n`", "`n`"} {
		var d deadletter.Letter
		check(t, json.Unmarshal([]byte(lines[i]), &d))
		if string(d.Data) != bad[i] || !strings.Contains(d.Reason, want) || d.Stage != "files" || d.Index != i {
			t.Errorf("dead letter %d: %s", i, lines[i])
		}
	}
}

func TestColumnsComeFromTheFirstReadableRecords(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", BundleSize: 1}})
	r.publish(1, `broken`, `{"a":1}`, `{"b":2}`, `{"c":3,"a":4}`)
	r.start()
	var got []string
	for _, result := range r.finish() {
		for _, f := range result.Files {
			got = append(got, string(r.open(f)))
		}
	}
	want := []string{"a,_extra\n1,\n", "a,_extra\n,\"{\"\"b\"\":2}\"\n", "a,_extra\n4,\"{\"\"c\"\":3}\"\n"}
	if diff := cmp.Diff(want, got); diff != "" || r.p.State().Columns != "a:string" {
		t.Errorf("columns %q: %s", r.p.State().Columns, diff)
	}
}

func TestAColumnIsUnfilledUntilARecordFillsIt(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "csv", Columns: "a,b,Country,nil", BundleSize: 1}})
	if got := r.p.State().Unfilled(); got != nil {
		t.Errorf("before any record: %q", got)
	}
	r.publish(1, `{"a":1,"country":"FR","nil":null}`, `{"b":2}`)
	r.start()
	r.finish()
	state, err := r.p.Refresh(t.Context())
	if got := state.Unfilled(); err != nil || !cmp.Equal(got, []string{"Country", "nil"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestMisfitOfAnInferredColumnNamesTheRemedy(t *testing.T) {
	r := newRig(t, spec.Spec{Files: spec.Files{Format: "parquet", BundleSize: 1}})
	r.publish(1, `{"amount":12}`, `{"amount":12.5}`)
	r.start()
	var letters []byte
	for _, result := range r.finish() {
		for _, f := range result.DeadLetters {
			letters = append(letters, r.open(f.File)...)
		}
	}
	if !strings.Contains(string(letters), "set its type with --columns") {
		t.Errorf("dead letters: %s", letters)
	}
}

func TestWindowsAreWrittenWithoutAnEnd(t *testing.T) {
	r := newRig(t, spec.Spec{EventTime: spec.EventTime{Time: "at", Window: time.Minute}, Files: spec.Files{BundleInterval: 50 * time.Millisecond}})
	r.publish(9, `{"at":"2026-01-01T00:00:30Z"}`, `{"at":"2026-01-01T00:01:00Z"}`, `{"at":"2026-01-01T00:00:10Z"}`)
	r.start()
	var got []commit.Window
	for _, result := range r.await(func(b *commit.Bundle) bool { return b.Source.Empty() && b.Number > 2 }) {
		if !result.Cut.CaughtUp || result.Cut.Time == 0 || result.CutSeq == 0 {
			t.Errorf("%+v", result.Cut)
		}
		if result.Window != nil {
			got = append(got, *result.Window)
		}
	}
	at := commit.MillisOf(epoch)
	if want := []commit.Window{{Start: at, Latest: at + 30_000}, {Start: at + 60_000, Latest: at + 60_000}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if n := r.faults.Count(); n != 2 {
		t.Errorf("%d store operations for two files", n)
	}
}

func TestFlushCutsWhatIsWaiting(t *testing.T) {
	r := newRig(t, spec.Spec{})
	r.start()
	r.publish(1, `{"a":1}`, `{"a":2}`)
	check(t, r.p.Flush(t.Context(), 2))
	if got := r.lines(r.await(func(*commit.Bundle) bool { return true }))[""]; len(got) != 2 {
		t.Errorf("got %q", got)
	}
}

func TestFailedAttemptIsDeletedAndTheBundleComesAgain(t *testing.T) {
	for _, mode := range []faults.Mode{faults.FailBefore, faults.LoseReply} {
		t.Run(mode.String(), func(t *testing.T) {
			r := newRig(t, spec.Spec{Files: spec.Files{Destination: "d={d}"}})
			all, want := events(30, 3)
			r.publish(10, all...)
			check(t, r.p.End(t.Context(), 0))
			r.faults.At(2, mode)
			result, _ := r.start()
			if err := <-result; !errors.Is(err, faults.ErrInjected) || len(r.temps())+len(r.results()) > 0 {
				t.Fatalf("%v left %q and %+v", err, r.temps(), r.results())
			}
			r.start()
			if diff := cmp.Diff(want, r.lines(r.finish())); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLateWriterDeletesItsOwnAttempt(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig) error{
		"another won": func(r *rig) error { return r.p.Report(r.Context(), control.Files, control.Progress{Through: 2}) },
		"done":        func(r *rig) error { return r.p.Report(r.Context(), control.Files, control.Progress{Done: true}) },
		"deleted":     func(r *rig) error { return r.p.Delete(r.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, spec.Spec{})
			r.publish(1, `{"a":1}`)
			check(t, r.p.End(t.Context(), 0))
			reached, release := r.faults.Block(faults.On(faults.Put, ""))
			result, stop := r.start()
			<-reached
			check(t, meanwhile(r))
			release()
			stop()
			check(t, <-result)
			if temps := r.temps(); len(temps) > 0 || name != "deleted" && len(r.results()) > 0 {
				t.Errorf("it left %q, or announced it", temps)
			}
		})
	}
}

func TestStopDrainsTheBundleInHand(t *testing.T) {
	r := newRig(t, spec.Spec{})
	r.publish(1, `{"a":1}`)
	check(t, r.p.End(t.Context(), 0))
	reached, release := r.faults.Block(faults.On(faults.Put, ""))
	result, stop := r.start()
	<-reached
	go stop()
	release()
	check(t, <-result)
	if results := r.results(); len(results) != 1 {
		t.Errorf("%+v", results)
	}
}

func TestTrimmedRangeHaltsOnlyWithoutAWinner(t *testing.T) {
	for _, won := range []bool{false, true} {
		t.Run(fmt.Sprint("won=", won), func(t *testing.T) {
			js := natstest.Start(t).JetStream()
			source := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}}))
			s := spec.Spec{Source: spec.Source{Stream: "ORDERS", Subjects: []string{"orders.1"}}, Files: spec.Files{To: t.TempDir()}}
			r := &rig{t, controltest.Create(t, js, s), must(dir.Open(s.To, dir.Options{NoSync: true})), faults.New(), New(nil), false}
			for i := range 6 {
				must(js.Publish(t.Context(), fmt.Sprint("orders.", i%2), fmt.Appendf(nil, `{"a":%d}`, i)))
			}
			cut := commit.Bundle{Source: commit.Range{First: 1, Last: 4}}
			must(r.p.Cuts().Publish(t.Context(), streams.Message{Subject: r.p.Cuts().Subject(), Data: cut.Encode()}))
			check(t, source.Purge(t.Context(), jetstream.WithPurgeSequence(5)))
			check(t, r.p.End(t.Context(), 0))
			if !won {
				result, _ := r.start()
				if err := <-result; !errors.As(err, new(*streams.GapError)) {
					t.Errorf("got %v", err)
				}
				return
			}
			check(t, r.p.Report(t.Context(), control.Files, control.Progress{Through: 4}))
			result, stop := r.start()
			natstest.Eventually(t, "bundle 1 is announced", func() bool { return len(r.results()) > 0 })
			stop()
			check(t, <-result)
			if got := r.lines(r.results())[""]; !slices.Equal(got, []string{`{"a":5}`}) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestNewerCutHalts(t *testing.T) {
	r := newRig(t, spec.Spec{})
	must(r.p.Cuts().Publish(t.Context(), streams.Message{Subject: r.p.Cuts().Subject(), Data: []byte(`{"v":99}`)}))
	result, _ := r.start()
	if reason, halts := control.HaltReason(<-result); !halts || !strings.Contains(reason, "version 99") {
		t.Errorf("got %q, %t", reason, halts)
	}
}

func TestBufferReadsBackWhatWasAdded(t *testing.T) {
	var pool chunkPool
	rapid.Check(t, func(t *rapid.T) {
		b, want := buffer{pool: &pool}, []byte{}
		defer b.release()
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 255, 257, 3000, maxChunk + 1}), 0, 4).Draw(t, "sizes") {
			row := slices.Repeat([]byte{byte(i)}, size)
			if want = append(want, row...); rapid.Bool().Draw(t, "row") {
				b.addRow(row)
			} else {
				must(b.Write(row))
			}
		}
		if got := must(io.ReadAll(iotest.HalfReader(io.NewSectionReader(&b, 0, b.size)))); !slices.Equal(got, want) {
			t.Fatalf("read %d bytes that are not the %d added", len(got), len(want))
		}
	})
}

func TestStuckStoreHoldsUpNoOtherPipeline(t *testing.T) {
	stuck, other := newRig(t, spec.Spec{Files: spec.Files{BundleSize: 1}}), newRig(t, spec.Spec{})
	other.service = stuck.service
	waiting := make(chan struct{}, 99)
	stuck.faults.Hook(func(faults.Op) faults.Mode {
		waiting <- struct{}{}
		<-t.Context().Done()
		return faults.Pass
	})
	all, _ := events(20, 1)
	stuck.publish(1, all...)
	stuck.start()
	for range stuck.service.lanes {
		<-waiting
	}
	other.publish(20, all...)
	other.start()
	if got := other.lines(other.finish())[""]; !slices.Equal(got, all) {
		t.Errorf("got %d records", len(got))
	}
}

func TestHungStoreGivesUpFullBuffersAndGoesOnLater(t *testing.T) {
	t.Parallel()
	stuck, other := newRig(t, spec.Spec{Files: spec.Files{BundleSize: 1}}), newRig(t, spec.Spec{})
	other.service = stuck.service
	stuck.service.buffer, stuck.service.memory = 1, share.NewBudget(1) // each bundle is stored while it is still being read
	reached, release := stuck.faults.Block(faults.On(faults.Put, commit.TempDir))
	defer release()
	all, _ := events(3, 1)
	stuck.publish(1, all...)
	_, stop := stuck.start()
	<-reached
	other.publish(3, all...)
	other.start()
	if got := other.lines(other.finish())[""]; !slices.Equal(got, all) {
		t.Errorf("the other pipeline got %d records", len(got))
	}
	release()
	stop()
	stuck.start()
	if got := stuck.lines(stuck.finish())[""]; !slices.Equal(got, all) {
		t.Errorf("the pipeline that gave way got %d records", len(got))
	}
}
