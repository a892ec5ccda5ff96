package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/pipeline/control"
)

const rowDelay = "Greatest delay of a row, ms"

// windows are the length and the slide of windows of event time. The zero value is none.
type windows struct{ length, slide time.Duration }

func (w windows) flags() []string {
	if w == (windows{}) {
		return nil
	}
	return []string{"--time", "at", "--aggregate-window", w.length.String(), "--aggregate-slide", w.slide.String()}
}

func windowJobs() []job {
	large, minute := events(5*million).withKeys(1000), windows{time.Minute, time.Minute}
	brief := windows{100 * time.Millisecond, 100 * time.Millisecond}
	packs, few := source{large, 100}, source{events(million).withKeys(10), 100}
	return []job{{
		"windows", "5M events in packs of 100 on a live watermark, count and sum over 1,000 keys, through the shuffle",
		[]side{
			{"totals", streamToRows(packs, windows{}, ""), often}, {"tumble-1m", streamToRows(packs, minute, ""), often},
			{"hop-1h-by-1m", streamToRows(packs, windows{time.Hour, time.Minute}, ""), often},
			{"tumble-dedupe", streamToRows(packs, minute, "--dedupe id"), once},
		},
		[]figure{relative("tumble-1m", "totals", rate, atLeast(0.8)), relative("hop-1h-by-1m", "tumble-1m", seconds, atMost(2))},
	}, {
		"windows-flink", "5M events from 4 files, count and sum over 1,000 keys by the minute, whole process",
		[]side{{"millrace", fileToRows(large.inFiles(4), minute), often}, {"flink", flink(large.inFiles(4), minute), often}},
		[]figure{relative("millrace", "flink", rate, atLeast(2))},
	}, {
		"windows-closed", "A backlog of 10 keys in windows of 100 ms: 10,000 of them, and 30,000",
		[]side{{"10000", streamToRows(few, brief, ""), often}, {"30000", streamToRows(source{events(3 * million).withKeys(10), 100}, brief, ""), often}},
		[]figure{relative("30000", "10000", peak, atMost(flat))},
	}, {
		"windows-delay", "From the event that closes a window to another key group's row, 50 times",
		[]side{{"millrace", closeWindows, once}},
		[]figure{absolute("millrace", rowDelay, atMost(1000))},
	}}
}

func fileToRows(full workload, by windows) func(*trial) {
	return func(t *trial) {
		w := t.sized(full)
		connection, spec := embedded(synced)(t)
		t.runMillrace(w.events, []string{t.input(w), "--name", pipeline}, flags(countAndSum), by.flags(), connection, spec)
		t.checkRows(t.exec(t.millrace, append([]string{"outputs", pipeline}, connection...)...).output(), w, by)
	}
}

func streamToRows(s source, by windows, settings string) func(*trial) {
	return func(t *trial) {
		w := t.sized(s.workload)
		c := t.source(source{w, s.pack})
		stream, err := c.js.Stream(t.ctx, sourceStream)
		t.must(err)
		last := stream.CachedInfo().State.LastSeq
		lateness := ""
		if by != (windows{}) {
			// A pack holds one key group's events, so it reaches far back in a group with one key.
			lateness = "--lateness " + (2 * time.Duration(s.pack*w.keys) * w.step).String()
		}
		t.runMillrace(w.events, []string{"--name", t.name, "--stream", sourceStream, "--follow", "--stop", strconv.FormatUint(last, 10)},
			flags(countAndSum+lateness+" "+settings), by.flags(), c.flags())
		if by == (windows{}) {
			t.checkState(t.command(c, "state", t.name).output(), w)
		} else {
			t.checkRows(t.command(c, "outputs", t.name).output(), w, by)
		}
		t.command(c, "delete", t.name)
	}
}

// checkRows holds the rows of windows against the workload.
func (t *trial) checkRows(lines []byte, w workload, by windows) {
	type totals struct{ count, cents int64 }
	slides, sliced, want := int(by.length/by.slide), map[[2]int]totals{}, map[[2]int]totals{}
	for i := range w.events {
		at := [2]int{w.key(i), int(time.Duration(i) * w.step / by.slide)}
		sliced[at] = totals{sliced[at].count + 1, sliced[at].cents + cents(i)}
	}
	for at, part := range sliced {
		for range slides {
			want[at] = totals{want[at].count + part.count, want[at].cents + part.cents}
			at[1]--
		}
	}
	for line := range bytes.Lines(lines) {
		var row struct {
			Key   string
			Start time.Time `json:"window_start"`
			Count int64
			Sum   json.Number `json:"sum(amount)"`
		}
		err := json.Unmarshal(line, &row)
		key, keyErr := strconv.Atoi(strings.TrimPrefix(row.Key, keyPrefix))
		sum, isNumber := new(big.Rat).SetString(row.Sum.String())
		t.require(errors.Join(err, keyErr) == nil && isNumber, "this is no window's row: %s", line)
		at := [2]int{key, int(row.Start.Sub(firstEvent) / by.slide)}
		t.require(row.Count == want[at].count && sum.Cmp(big.NewRat(want[at].cents, 100)) == 0, "the row should have %+v, but is %s", want[at], line)
		delete(want, at)
	}
	t.require(len(want) == 0, "%d windows have no row", len(want))
}

func closeWindows(t *trial) {
	c := t.startNATS(1, synced)
	t.command(c, "create", pipeline, flags("--key user --aggregate count --time at --aggregate-window 1h")...)
	worker := t.service(c, control.KeyedWorker).awaitReady()
	rows := make(chan *nats.Msg, 16)
	_, err := c.js.Conn().ChanSubscribe("millrace."+pipeline+".out.*", rows)
	t.must(err)
	var delays []float64
	for hour := range t.scaled(50) + 1 {
		event := fmt.Appendf(nil, `{"user":"%d","at":%q}`, hour, firstEvent.Add(time.Duration(hour)*time.Hour).Format(time.RFC3339))
		_, err := c.js.Publish(t.ctx, "millrace."+pipeline+".in", event)
		t.must(err)
		if sent := time.Now(); hour == 0 {
			t.command(c, "wait", pipeline)
		} else {
			select {
			case <-rows:
				delays = append(delays, millis(time.Since(sent)))
			case <-t.ctx.Done():
				t.must(t.ctx.Err())
			}
		}
	}
	t.record(rowDelay, slices.Max(delays))
	worker.stop()
}
