package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/worker"
	"github.com/millrace/millrace/partition"
)

// stray returns an event whose key does not belong to the group.
func (r *rig) stray(group int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("stray", i); r.groupOf(key) != group {
			return fmt.Sprintf(`{"k":%q}`, key)
		}
	}
}

func TestFailHaltsWithinAPackAndUpdateGoesOn(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count", SkipShuffle: true}})
	group := r.groupOf("a")
	r.publish(r.p.In().Group(group), `{"k":"a"}`, `{"k":"a"}`, r.stray(group), `{"k":"a"}`)
	r.publish(r.p.In().Group(group), `{"k":"a"}`)
	r.want["a"] = 2
	for range 2 { // a restart changes nothing
		pr := r.startWith("alpha")
		r.halt(pr, "stream sequence 1", `"stray`, fmt.Sprint("group ", group), "alpha", "millrace update test ")
		pr.stop()
		r.checkCounts()
	}

	_, err := r.p.Update(t.Context(), func(s *spec.Spec) error { s.OnMisaligned = "dead-letter"; return nil })
	r.must(err)
	r.startWith("w")
	r.finish()
	r.want["a"] = 4
	if r.checkCounts(); len(r.deadLetters()) != 1 {
		t.Errorf("the dead letters are %+v", r.deadLetters())
	}
}

func TestAHaltNamesThePublishersScheme(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count", SkipShuffle: true}})
	kafka := partition.Scheme{Partitioner: partition.Kafka, KeyType: partition.String, Groups: 8}
	packs := map[int][]string{}
	for i := range 200 {
		key := fmt.Sprint("user", i)
		packs[kafka.GroupOfBytes([]byte(key))] = append(packs[kafka.GroupOfBytes([]byte(key))], fmt.Sprintf(`{"k":%q}`, key))
	}
	for group, lines := range packs {
		r.publish(r.p.In().Group(group), lines...)
	}
	r.halt(r.startWith("w"), "these keys fit partitioner kafka with 8 groups")
}

func TestNeitherARestartNorARescaleEarnsADrop(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count", SkipShuffle: true, OnMisaligned: "drop"}})
	pr := r.startWith("one")
	r.send(40, 20)
	r.publish(r.p.In().Group(7), r.stray(7))
	r.wait()
	for name, want := range map[string]float64{"records": 40, "misaligned": 1, "dropped": 1} {
		if got := r.counter(pr, "millrace_keyed_"+name+"_total"); got != want {
			t.Errorf("the %s metric is %g, want %g", name, got, want)
		}
	}
	pr.stop()

	r.start("low", worker.Config{Index: 0, Parallelism: 2})
	high := r.start("high", worker.Config{Index: 1, Parallelism: 2})
	r.send(40, 20)
	r.wait()
	r.await("one record is dropped and no other misaligned", func(p control.Progress) bool {
		return p.Records == 80 && p.Dropped == 1 && p.Misaligned == 1
	})
	r.publish(r.p.In().Group(7), r.stray(7))
	r.halt(high, "allowance is spent")
	r.checkCounts()
}

func TestASubjectWithNoGroupIsNotIgnored(t *testing.T) {
	r := newRig(t, spec.Spec{Keyed: spec.Keyed{Aggregate: "count", SkipShuffle: true, OnMisaligned: "dead-letter"}})
	r.start("low", worker.Config{Index: 0, Parallelism: 2})
	r.start("high", worker.Config{Index: 1, Parallelism: 2})
	in := r.p.In()
	subjects := []string{in.Subject(), in.Subject("orders"), in.Group(8), in.Subject("07"), in.Subject("orders", "7")}
	for _, subject := range subjects {
		r.publish(subject, `{"k":"a"}`)
	}
	r.send(100, 20)
	r.finish()
	r.checkCounts()
	letters := r.deadLetters()
	if len(letters) != len(subjects) {
		t.Fatalf("the dead letters are %+v", letters)
	}
	for i, letter := range letters {
		if letter.Subject != subjects[i] || !strings.Contains(letter.Reason, "names no key group") {
			t.Errorf("dead letter %d is %+v", i, letter)
		}
	}
}
