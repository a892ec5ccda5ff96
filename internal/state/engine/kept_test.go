package engine_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/handler"
	"github.com/millrace/millrace/keyed"
)

type basket struct {
	Pad          string
	Items, Saved map[string]int `json:",omitempty"`
	Recent       []string
	Last         []byte
	Mean         float64
}

// baskets does what an event's "do" says to a large state, and counts its calls.
type baskets struct {
	shared map[string]int
	calls  int
}

func (h *baskets) Handle(c *keyed.Context, b *basket, e event.Event) error {
	h.calls++
	do, _ := e.Field("do")
	item, _ := e.Field("item")
	if b.Pad = strings.Repeat("x", 600); b.Items == nil {
		b.Items = map[string]int{}
	}
	b.Items[item]++
	switch do {
	case "emit":
		c.Emit(b)
	case "window":
		b.Recent = append(b.Recent[len(b.Recent)/3:], item)
	case "alias":
		b.Saved = b.Items
	case "share":
		b.Items = h.shared
	case "retain":
		b.Last = e.Data
	case "clear":
		clear(b.Items)
	case "delete":
		c.Delete()
	case "timer":
		c.SetTimer(item, c.Now())
	case "refuse":
		return keyed.Permanent(errors.New("refused"))
	case "fail":
		panic("failed")
	case "random":
		c.Emit(h.calls)
	case "nan":
		b.Mean = math.NaN()
	}
	return nil
}

func (h *baskets) HandleTimer(c *keyed.Context, b *basket, name string) error {
	delete(b.Items, name)
	if c.Emit(len(b.Items)); name == "a" {
		return keyed.Permanent(errors.New("refused"))
	}
	return nil
}

func basketGroup(t fataler, keep bool) (*engine.Group, *baskets) {
	h, c := &baskets{shared: map[string]int{"gift": 1}}, config("", 1)
	c.Handler = handler.Ref(keyed.Define("baskets", h))
	e := newEngine(t, c)
	if keep {
		e.KeepDecoded()
	}
	return e.NewGroup(0), h
}

func TestKeepingStatesDecodedChangesNoResult(t *testing.T) {
	t.Parallel()
	deeds := strings.Fields("add add add add add emit window alias share retain clear delete timer refuse fail commit")
	rapid.Check(t, func(t *rapid.T) {
		plain, _ := basketGroup(t, false)
		keeping, _ := basketGroup(t, true)
		commit := func() {
			must(t, keeping.Repair())
			equal(t, keeping.Encode(), true)
			equal(t, list(t, keeping), list(t, plain))
			equal(t, fmt.Sprintf("%s", outbox(t, keeping).Outputs), fmt.Sprintf("%s", outbox(t, plain).Outputs))
			equal(t, keeping.Counts(), plain.Counts())
		}
		for i := range 60 {
			do := rapid.SampledFrom(deeds).Draw(t, "do")
			r := recordOf(`{"k":%d,"do":%q,"item":"%c"}`, rapid.IntRange(0, 1).Draw(t, "key"), do, 'a'+i%5)
			r.Msg.Seq, r.Msg.Time = uint64(i+1), r.Msg.Time.AddDate(0, 0, i)
			equal(t, fmt.Sprint(keeping.Apply(r, 0)), fmt.Sprint(plain.Apply(r, 0)))
			if clear(r.Data); do == "commit" {
				commit()
			}
		}
		commit()
	})
}

func TestAFailureRepeatsOnlyItsKeysCallsSinceTheCommit(t *testing.T) {
	t.Parallel()
	g, h := basketGroup(t, true)
	apply := func(key string, deeds ...string) {
		for _, do := range deeds {
			must(t, g.Apply(recordOf(`{"k":%q,"do":%q,"item":"i"}`, key, do), 0))
		}
	}
	apply("a", "add", "add", "add")
	equal(t, g.Encode(), true)
	apply("b", "add", "add")
	apply("a", "add", "emit", "refuse")
	equal(t, []bool{g.Broken(), g.Encode()}, []bool{true, false})
	apply("a", "refuse", "add")
	equal(t, g.Encode(), true)
	equal(t, h.calls, 10+2)
	contains(t, list(t, g)[0], `"Items":{"i":6}`)
	equal(t, len(outbox(t, g).Outputs), 1)
}

func TestAGroupThatCannotRepeatItsCallsIsNotCommitted(t *testing.T) {
	t.Parallel()
	for deeds, want := range map[string]string{"add random refuse": "something else", "add nan": "NaN"} {
		g, _ := basketGroup(t, true)
		for do := range strings.FieldsSeq(deeds) {
			must(t, g.Apply(recordOf(`{"k":"a","do":%q}`, do), 0))
		}
		_ = g.Repair() // Astray tells
		equal(t, g.Encode(), false)
		contains(t, fmt.Sprint(g.Astray()), want)
	}
}

func TestARepeatedCallIsGivenWhatTheFirstWas(t *testing.T) {
	t.Parallel()
	var seen []string
	c := config("", 1)
	c.Handler = handler.Ref(keyed.Define("witness", keyed.Func(func(c *keyed.Context, b *basket, e event.Event) error {
		if b.Pad = strings.Repeat("x", 600); e.Type() == "refuse" {
			return keyed.Permanent(errors.New("refused"))
		}
		seen = append(seen, fmt.Sprintf("%+v at %v", e, c.Now()))
		return nil
	})))
	e := newEngine(t, c)
	e.KeepDecoded()
	g := e.NewGroup(0)
	must(t, g.Apply(recordOf(`{"k":"a"}`), 0))
	seen = nil
	last := recordOf("")
	for i, change := range []func(*record.Record){ // each differs from the one before in one way
		func(*record.Record) {},
		func(r *record.Record) { r.Index++ },
		func(r *record.Record) { r.Element++ },
		func(r *record.Record) { r.Msg.Seq++ },
		func(r *record.Record) { r.Msg.Subject += ".b" },
		func(r *record.Record) { r.Msg.Header = map[string][]string{"Trace": {"1"}} },
		func(r *record.Record) { r.Msg.Header = map[string][]string{"Trace": {"2"}} },
		func(r *record.Record) { r.Msg.Time = r.Msg.Time.Add(1) },
	} {
		last.Msg, last.Data = new(*last.Msg), fmt.Appendf(nil, `{"k":"a","n":%d}`, i*i)
		change(last)
		must(t, g.Apply(last, 0))
	}
	must(t, g.Apply(recordOf(`{"k":"a","type":"refuse"}`), 0))
	must(t, g.Repair())
	equal(t, seen[8:], seen[:8])
}
