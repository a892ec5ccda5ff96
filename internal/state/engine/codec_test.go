package engine_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/state/engine"
)

const everyAggregate = "count,sum(v),avg(v),min(v),last(v)"

// sample returns a snapshot and the delta after it.
func sample(t fataler, c engine.Config) (snapshot, delta []byte) {
	g := restored(t, c, 0)
	must(t, g.Apply(recordOf(`{"k":"a","v":1.5,"N":11}`), 0))
	snapshot = g.Snapshot(nil)
	must(t, g.Apply(recordOf(`{"k":"b","v":1e30,"N":3}`), 0))
	return snapshot, g.Delta(nil)
}

func TestVersion1StaysReadable(t *testing.T) {
	entries := func(texts ...string) (all [][]byte) {
		for _, text := range texts {
			data, err := hex.DecodeString(text)
			must(t, err)
			all = append(all, data)
		}
		return all
	}
	equal(t, list(t, restored(t, config(everyAggregate, 1), 0, entries(
		"01010005666c696e6b06737472696e6701010100000000000100000101610c01031e031e01031e03312e355de4dcad",
		"01000005666c696e6b06737472696e6701020200000000000200000201622e010102000d0c9f2c9cd04674edea400000000102000d0c9f2c9cd04674edea400000000101023c010104316533309fbfec13",
	)...)), []string{
		`{"key":"a","state":{"count":1,"sum(v)":1.5,"avg(v)":1.5,"min(v)":1.5,"last(v)":1.5}}`,
		fmt.Sprintf(`{"key":"b","state":{"count":1,"sum(v)":1%030[1]d,"avg(v)":1%030[1]d,"min(v)":1%030[1]d,"last(v)":1e30}}`, 0),
	})
	g := restored(t, churnConfig(), 0, entries(
		"01010005666c696e6b06737472696e670101010000000100010002016101310180ac8599080161000180a0be819501010161022222e5e908af",
		"01000005666c696e6b06737472696e6701020200000002000200010162000180a0be819501020162052278787822aa7e7095",
	)...)
	must(t, g.Fire(time.Unix(2, 0)))
	equal(t, list(t, g), []string{`{"key":"a","state":"1"}`, `{"key":"b","state":"xxx"}`})
}

func TestDamagedAndNewerEntriesAreRefused(t *testing.T) {
	c := config(everyAggregate, 1)
	snapshot, delta := sample(t, c)
	refused := func(entry []byte, want error) {
		t.Helper()
		if err := restored(t, c, 0).Restore(entry); !errors.Is(err, want) {
			t.Fatalf("%x: got %v, want %v", entry, err, want)
		}
	}
	for i := 1; i < len(snapshot); i++ {
		flipped := bytes.Clone(snapshot)
		flipped[i] ^= 1
		refused(flipped, engine.ErrDamaged)
		refused(snapshot[:i], engine.ErrDamaged)
	}
	refused(delta, engine.ErrDamaged) // without the snapshot before it
	refused(append([]byte{3}, snapshot[1:]...), engine.ErrNewer)
}

func TestStateIsListedWithoutItsHandler(t *testing.T) {
	snapshot, delta := sample(t, churnConfig())
	e, err := engine.NewReader(config("", 1))
	must(t, err)
	g := e.NewGroup(0)
	must(t, errors.Join(g.Restore(snapshot), g.Restore(delta)))
	equal(t, list(t, g), []string{`{"key":"a","state":""}`, `{"key":"b","state":"xxx"}`})
}

func FuzzRestore(f *testing.F) {
	configs := map[bool]engine.Config{false: config(everyAggregate, 1), true: churnConfig()}
	for handler, c := range configs {
		snapshot, delta := sample(f, c)
		f.Add(handler, snapshot[:len(snapshot)-crc32.Size])
		f.Add(handler, delta[:len(delta)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, handler bool, body []byte) {
		c := configs[handler]
		g := restored(t, c, 0)
		_ = g.ApplyProjected(body)
		g = restored(t, c, 0)
		// A right checksum lets the fuzzer reach the decoder.
		if g.Restore(binary.LittleEndian.AppendUint32(bytes.Clone(body), crc32.ChecksumIEEE(body))) != nil {
			return
		}
		again := restored(t, c, 0, g.Snapshot(nil))
		equal(t, []int{again.Keys(), again.Size()}, []int{g.Keys(), g.Size()})
		for entry, err := range engine.List([]*engine.Group{g}) {
			if err != nil && !errors.Is(err, engine.ErrDamaged) {
				t.Fatalf("listing %s: %v", entry.Key, err)
			}
		}
		_ = g.Apply(recordOf(`{"k":"a","v":1,"N":3}`), 0)
	})
}
