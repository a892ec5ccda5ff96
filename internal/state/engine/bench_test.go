package engine_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
)

type routed struct {
	record     *record.Record
	group      int
	projection []byte
}

// workload returns 128 empty groups, and an event of about 200 bytes for each of so many keys.
func workload(b *testing.B, c engine.Config, keys int) (*engine.Engine, []*engine.Group, []routed) {
	e, groups, events := newEngine(b, c), make([]*engine.Group, 128), make([]routed, keys)
	for i := range groups {
		groups[i] = e.NewGroup(i)
	}
	for i := range events {
		r := recordOf(`{"id":%d,"k":"user-%07d","type":"purchase","v":%d.%02d,"at":"2026-12-25T10:00:00Z","geo":{"country":"FR","city":"Lyon"},"note":"%060d"}`,
			i, i*7919%keys, i%500, i%100, i)
		group, err := e.Route(r, nil)
		must(b, err)
		projection, _, _ := e.Project(nil, r, nil)
		events[i] = routed{r, group, projection}
	}
	return e, groups, events
}

func BenchmarkCountAndSum(b *testing.B) {
	c := config("count,sum(v)", 128)
	e, groups, events := workload(b, c, 100_000)
	benchmarkSteps(b, "Scattered", c, e, groups, events)
	// In a pack, the records of one group follow one another, and so do their bytes.
	slices.SortStableFunc(events, func(x, y routed) int { return x.group - y.group })
	for i, r := range events {
		events[i] = routed{recordOf("%s", r.record.Data), r.group, slices.Clone(r.projection)}
	}
	benchmarkSteps(b, "Packed", c, e, groups, events)
}

func benchmarkSteps(b *testing.B, order string, c engine.Config, e *engine.Engine, groups []*engine.Group, events []routed) {
	var buf []byte
	for name, step := range map[string]func(*routed) error{
		"Apply":          func(r *routed) error { return groups[r.group].Apply(r.record, r.group) },
		"ApplyProjected": func(r *routed) error { return groups[r.group].ApplyProjected(r.projection) },
		"Project":        func(r *routed) (err error) { buf, _, err = e.Project(buf[:0], r.record, nil); return err },
		"GuardAlone": func(r *routed) error {
			r.group = c.Scheme.GroupOfBytes(r.projection[1 : 1+r.projection[0]])
			return nil
		},
	} {
		b.Run(order+"/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := step(&events[i%len(events)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRestoreMillionKeys(b *testing.B) {
	e, groups, events := workload(b, config("count,sum(v)", 128), 1_000_000)
	for _, r := range events {
		must(b, groups[r.group].ApplyProjected(r.projection))
	}
	snapshots := make([][]byte, len(groups))
	for i, g := range groups {
		snapshots[i] = g.Snapshot(nil)
	}
	for b.Loop() {
		for i, snapshot := range snapshots {
			groups[i] = e.NewGroup(i)
			must(b, groups[i].Restore(snapshot))
		}
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "live-MiB")
	runtime.KeepAlive(groups)
}

func BenchmarkDigest(b *testing.B) {
	const pack = 100
	e, groups, events := workload(b, config("count,sum(v)", 128), 100_000)
	slices.SortStableFunc(events, func(x, y routed) int { return x.group - y.group })
	var messages []record.Message
	var owners []*engine.Group
	for some := range slices.Chunk(events, pack) {
		var p record.Pack
		for _, r := range some {
			p.Add(r.record.Data, 0)
		}
		if some[0].group == some[len(some)-1].group {
			messages, owners = append(messages, record.Message{Header: p.Header(), Data: p.Bytes()}), append(owners, groups[some[0].group])
		}
	}
	var digests []engine.Digest
	b.Run("Make", func(b *testing.B) {
		for b.Loop() {
			digests = e.DigestAll(len(messages), func(i int) *record.Message { return &messages[i] })
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*pack*len(messages)), "ns/record")
	})
	b.Run("Apply", func(b *testing.B) {
		for b.Loop() {
			for i := range digests {
				i = i * 7919 % len(digests)
				must(b, owners[i].ApplyDigest(&digests[i]))
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*pack*len(messages)), "ns/record")
	})
}
