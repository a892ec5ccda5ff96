package wire

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/assignment"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/watermark"
)

func samplePack() ([]byte, []record.Record) {
	first := &record.Message{Seq: 7, Subject: "a.b", Time: time.Unix(5, 6).UTC(), Header: map[string][]string{"H": {"1", "2"}}}
	second := &record.Message{Seq: 9, Subject: "c", Time: time.Unix(8, 0).UTC()}
	records := []record.Record{
		{Msg: first, Index: 0, Data: []byte(`{"a":1}`)},
		{Msg: first, Index: 300, Data: []byte("text\xff"), Text: true},
		{Msg: second, Data: []byte(`{}`)},
	}
	var p Packer
	p.Start(3)
	for i := range records {
		p.AddRecord(&records[i])
	}
	p.AddProjected([]byte("projected"))
	return p.Bytes(), append(records, record.Record{Data: []byte("projected")})
}

func TestAPackKeepsRecordsAndTheirMessages(t *testing.T) {
	data, want := samplePack()
	pack, err := OpenPack(data)
	if err != nil || pack.Follows != 3 {
		t.Fatalf("follows %d, error %v", pack.Follows, err)
	}
	for range 2 { // a worker reads a pack again after a retry
		var got []record.Record
		err = pack.Each(func(r *record.Record, projected []byte) bool {
			if r == nil {
				r = &record.Record{Data: projected}
			}
			got = append(got, *r)
			return true
		}, func(watermark.Time) bool { return true })
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(record.Record{})); diff != "" || err != nil {
			t.Fatalf("error %v (-want +got):\n%s", err, diff)
		}
	}
	if _, err := OpenPack([]byte{3, 0}); err == nil || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("a newer pack gives %v", err)
	}
}

func FuzzPack(f *testing.F) {
	data, _ := samplePack()
	for n := range len(data) + 1 {
		f.Add(data[:n])
	}
	f.Add([]byte{packVersion, 0, itemRecord, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		pack, err := OpenPack(data)
		if err != nil {
			return
		}
		_ = pack.Each(func(r *record.Record, _ []byte) bool {
			if r != nil && r.Msg == nil {
				t.Fatal("a record has no message")
			}
			return true
		}, func(watermark.Time) bool { return true })
	})
}

func TestAReportOfEveryGroupFitsAMessage(t *testing.T) {
	want := Report{Member: assignment.Member{ID: "id", Name: "host:1", Parallelism: 3, Index: 2}, Waiting: "why"}
	for group := range spec.MaxKeyGroups {
		n := uint64(1<<30 + group*7919%100_000)
		want.Groups = append(want.Groups, GroupReport{
			Group: group, Commit: 2 * n, Input: 3 * n, Source: 4 * n, Keys: 1000, Finished: true, Watermark: watermark.None, Deadline: watermark.End,
			Counts: engine.Counts{Records: n, Applied: n, Outputs: n, DeadLetters: 1000, Timers: n},
		})
	}
	value := want.Encode()
	if len(value) > 1000<<10 {
		t.Fatalf("it takes %d bytes", len(value))
	}
	if got, err := DecodeReport(value); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the report has changed; error %v", err)
	}
}

func TestTrigger(t *testing.T) {
	const interval = 50 * time.Millisecond
	start := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		perMillisecond int
		lasting, want  time.Duration
	}{
		"a trickle waits for the interval only": {10, 20 * time.Millisecond, interval},
		"a burst waits for its end":             {1000, 200 * time.Millisecond, 200*time.Millisecond + interval},
		"a backlog does not wait for ever":      {1000, 3 * time.Second, busyInterval},
		"a slight backlog waits less":           {150, 3 * time.Second, busyInterval / 2},
	} {
		p := Trigger{Interval: interval}
		p.Round(start)
		for at := time.Duration(0); at <= c.lasting; at += time.Millisecond {
			p.Add(c.perMillisecond, start.Add(at))
		}
		if got := p.Due(false).Sub(start).Truncate(time.Millisecond); got != c.want {
			t.Errorf("%s: due after %s, want %s", name, got, c.want)
		}
	}
	first := Trigger{Interval: interval}
	if first.Add(100*busyRecords, start); first.Due(false).After(start) {
		t.Errorf("a loop's first round waits %s", first.Due(false).Sub(start))
	}
}

func TestAReportIsOfVersion1UnlessItSaysMore(t *testing.T) {
	want := Report{Groups: []GroupReport{{Commit: 1, Watermark: watermark.None, Deadline: watermark.End}}}
	for _, version := range []byte{1, 2} {
		value := want.Encode()
		if got, err := DecodeReport(value); err != nil || value[0] != version || !reflect.DeepEqual(got, want) {
			t.Errorf("version %d gives %+v, %v; want version %d and %+v", value[0], got, err, version, want)
		}
		want.Groups[0].Deadline = 17
	}
}
