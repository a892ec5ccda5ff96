package service

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// softMemory is the size beyond which a process collects garbage sooner. It is
// no cap: a process that has more live data grows.
const softMemory = 160 << 20

// LimitMemory holds the process to softMemory for as long as what is live
// fits well within that, unless GOGC or GOMEMLIMIT is set.
//
// Left alone, the collector lets the heap grow to twice what is live. An embedded
// server keeps every block that it has touched since the last collection, so the
// rarer collections are, the more is live, and the rarer they get.
func LimitMemory() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		adjustLimit(struct{}{})
	}
}

// adjustLimit runs again after each collection.
func adjustLimit(struct{}) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	debug.SetMemoryLimit(memoryLimit(value(0), value(1), value(2)-value(3)-value(4)-value(5)))
	runtime.AddCleanup(new(*byte), adjustLimit, struct{}{})
}

// memoryLimit leaves room to allocate at least as much as a collection has to
// scan. That bounds the collector's work for each byte allocated, as GOGC does,
// so a large state cannot make it thrash.
func memoryLimit(live, scanned, overhead int64) int64 {
	return max(softMemory, overhead+live+max(scanned, live/16))
}
