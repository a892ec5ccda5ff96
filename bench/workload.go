package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// A workload is a list of events of about 200 bytes. Each is a function of its
// number alone, so that a check can make it again.
type workload struct {
	events, keys, destinations int
	hot                        bool          // one key has half of the events
	step                       time.Duration // of event time, from one event to the next
	files                      int
	csv                        bool
	shaped                     bool // they are to be shaped, which leaves the input as it is
}

// events returns the usual workload: 100,000 keys, 8 destinations, 1,000 events
// to a second of event time, in one file of JSON Lines.
func events(n int) workload {
	return workload{events: n, keys: 100_000, destinations: 8, step: time.Millisecond, files: 1}
}

func (w workload) withKeys(n int) workload         { w.keys = n; return w }
func (w workload) withDestinations(n int) workload { w.destinations = n; return w }
func (w workload) withHotKey() workload            { w.hot = true; return w }
func (w workload) inFiles(n int) workload          { w.files = n; return w }
func (w workload) asCSV() workload                 { w.csv = true; return w }

func (t *trial) sized(w workload) workload {
	w.events, w.keys = t.scaled(w.events), t.scaled(w.keys)
	w.destinations = max(min(w.destinations, 80), t.scaled(w.destinations))
	return w
}

// noise is SplitMix64.
func noise(i int) uint64 {
	z := uint64(i+1) * 0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// key strides by a large prime, which visits every key and no two in order.
func (w workload) key(i int) int {
	if w.hot {
		if i%2 == 0 {
			return 0
		}
		i /= 2
	}
	return int(uint64(i) * 2_147_483_647 % uint64(w.keys))
}

func (w workload) destination(i int) int { return int(noise(i) >> 32 % uint64(w.destinations)) }

func cents(i int) int64 { return int64(noise(i) % 50_000) }

var firstEvent = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

const keyPrefix = "user-"

func appendKey(dst []byte, key int) []byte {
	return strconv.AppendInt(append(dst, keyPrefix...), int64(key), 10)
}

const csvHeader = "id,user,type,amount,at,city,session,note\n"

func (w workload) appendJSON(dst []byte, i int) []byte {
	return w.appendEvent(dst, i, &[...]string{
		`{"id":`, `,"user":"`, `","type":"t`, `","amount":`, `,"at":"`, `","city":"`, `","session":"`, `","note":"`, `"}`})
}

func (w workload) appendCSV(dst []byte, i int) []byte {
	return w.appendEvent(dst, i, &[...]string{"", ",", ",t", ",", ",", ",", ",", ",", ""})
}

func (w workload) appendEvent(dst []byte, i int, around *[9]string) []byte {
	cities := [...]string{"Lyon", "Oslo", "Porto", "Austin", "Nairobi", "Osaka", "Lima", "Perth"}
	words := [...]string{"order", "basket", "coupon", "mobile", "search", "return", "gift", "express",
		"stock", "review", "member", "parcel", "refund", "store", "pickup", "invoice"}
	amount, bits := cents(i), noise(-i-2)
	at := firstEvent.Add(time.Duration(i) * w.step)

	dst = strconv.AppendInt(append(dst, around[0]...), int64(i), 10)
	dst = appendKey(append(dst, around[1]...), w.key(i))
	dst = strconv.AppendInt(append(dst, around[2]...), int64(w.destination(i)), 10)
	dst = strconv.AppendInt(append(dst, around[3]...), amount/100, 10)
	dst = append(dst, '.', byte('0'+amount/10%10), byte('0'+amount%10))
	dst = at.AppendFormat(append(dst, around[4]...), time.RFC3339Nano)
	dst = append(append(dst, around[5]...), cities[bits%8]...)
	dst = strconv.AppendUint(append(append(dst, around[6]...), 's'), noise(i)|1<<63, 16)
	dst = append(dst, around[7]...)
	for range 7 {
		bits >>= 4
		dst = append(append(dst, words[bits%16]...), ' ')
	}
	return append(dst[:len(dst)-1], around[8]...)
}

// input returns a folder that holds the workload's files.
func (t *trial) input(w workload) string {
	w.shaped = false
	if dir := t.job.inputs[w]; dir != "" {
		return dir
	}
	dir := t.job.owner.path("input")
	t.must(os.Mkdir(dir, 0o755))
	for n := range w.files {
		t.must(w.write(dir, n))
	}
	t.job.inputs[w] = dir
	return dir
}

func (w workload) write(dir string, n int) error {
	suffix, header, appendEvent := "jsonl", "", w.appendJSON
	if w.csv {
		suffix, header, appendEvent = "csv", csvHeader, w.appendCSV
	}
	file, err := os.Create(filepath.Join(dir, fmt.Sprintf("events-%d.%s", n, suffix)))
	if err != nil {
		return err
	}
	defer file.Close()
	out := bufio.NewWriterSize(file, mebibyte)
	_, _ = out.WriteString(header) // Flush returns the first error
	for i := w.events * n / w.files; i < w.events*(n+1)/w.files; i++ {
		_, _ = out.Write(append(appendEvent(out.AvailableBuffer(), i), '\n'))
	}
	return out.Flush()
}
