package crashtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/oracle"
)

// publishTwice sends two of the first input's events again, however often it is called.
func publishTwice(ctx context.Context, p *control.Pipeline, _ int) error {
	for _, id := range []int{1, 2} {
		_, err := p.In().Publish(ctx, streams.Message{Subject: p.In().Subject(), Data: workload().Line(id)})
		if err != nil && !errors.Is(err, streams.ErrClosed) {
			return err
		}
	}
	return nil
}

// deduplicated has both stages leave out the events that were published twice.
func deduplicated() shape {
	s := filesSpec()
	s.Destination, s.BundleSize, s.Keyed, s.Dedupe = "", 1<<10, keyedSpec().Keyed, "id"
	return shape{name: "dedupe", specs: []spec.Spec{s}, inputs: []int{7, 2}, between: publishTwice}
}

// windowRows writes the rows of windows that close as the events come.
func windowRows() shape {
	s := keyedSpec()
	s.To, s.Write, s.Handler, s.Key = toTarget, "outputs", "", "region"
	s.Aggregate, s.AggregateWindow, s.Time, s.Lateness = "count, sum(amount) as amount", 20*time.Second, "time", 25*time.Second
	return shape{name: "window-rows", specs: []spec.Spec{s}, inputs: []int{14, 10}}
}

type windowRow struct {
	Key           string
	Start         time.Time `json:"window_start"`
	Count, Amount int64
}

// checkWindowRows wants one row in the files for each window of the events that are no dead letter.
func (w *world) checkWindowRows(p *control.Pipeline, deadLetters []byte) error {
	id := func(r windowRow) string { return r.Key + " " + r.Start.Format(time.RFC3339) }
	want, events := map[string]windowRow{}, 0
	for _, n := range w.shape.inputs {
		events += n
	}
	for i := range events {
		letters := bytes.Count(deadLetters, fmt.Appendf(nil, `{\"id\":%d,`, i))
		if letters > 1 || letters == 0 && w.ledger.Bad(i) {
			return fmt.Errorf("event %d is %d dead letters", i, letters)
		} else if letters == 1 {
			continue
		}
		e := w.ledger.Event(i)
		at, err := time.Parse(time.RFC3339, e.Time)
		w.must(err)
		r := windowRow{Key: e.Region, Start: at.Truncate(p.Spec.AggregateWindow)}
		r.Count, r.Amount = want[id(r)].Count+1, want[id(r)].Amount+e.Amount
		want[id(r)] = r
	}
	names, err := oracle.Dir(w.to).List()
	w.must(err)
	for name := range names {
		if !strings.HasSuffix(name, ".jsonl") {
			continue
		}
		data, err := oracle.Dir(w.to).Read(name)
		w.must(err)
		for line := range bytes.Lines(data) {
			var got windowRow
			if w.must(json.Unmarshal(line, &got)); got != want[id(got)] {
				return fmt.Errorf("%s holds %s, and the row that is still wanted is %+v", name, line, want[id(got)])
			}
			delete(want, id(got))
		}
	}
	if len(want) > 0 {
		return fmt.Errorf("no file has the rows %v", want)
	}
	return nil
}
