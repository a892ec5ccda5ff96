package crashtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/state/worker"
)

// stopAt lies within the outputs of the second input.
const stopAt = 7

// stopping has both stages read another pipeline's outputs, and end by themselves at a --stop that lay ahead.
func stopping() shape {
	s := chained()
	reader := &s.specs[1]
	reader.Stop, reader.Key, reader.Aggregate, reader.KeyGroups = strconv.Itoa(stopAt), "key", "count", 2
	s.name, s.inputs, s.check = "stopping", []int{7, 4}, checkStopped
	return s
}

func checkStopped(w *world, p *control.Pipeline) error {
	if p.Spec.Stop == "" {
		return nil
	}
	var got, want []string
	for _, m := range w.messages(p.Source.Stream)[:stopAt] {
		want = append(want, string(m))
	}
	files, err := filepath.Glob(filepath.Join(w.to, "*.jsonl"))
	w.must(err)
	for _, name := range files {
		data, err := os.ReadFile(name)
		w.must(err)
		for line := range bytes.Lines(data) {
			got = append(got, string(bytes.TrimSpace(line)))
		}
	}
	counted := 0
	for entry, err := range worker.State(w.t.Context(), p) {
		w.must(err)
		var line struct{ State struct{ Count int } }
		w.must(json.Unmarshal(entry.AppendJSON(nil), &line))
		counted += line.State.Count
	}
	if !slices.Equal(got, want) || counted != stopAt || p.State().Last != stopAt {
		return fmt.Errorf("it ended at %d, and counted %d; the files have %q, want %q", p.State().Last, counted, got, want)
	}
	return w.verify()
}
