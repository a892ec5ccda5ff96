package target_test

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
)

// output is a finished windowed write of three commits, each of a file with two
// records and of one dead letter.
type output struct {
	objstore.Store
	t         *testing.T
	manifests []commit.Manifest
}

func orders() target.Owner {
	return target.Owner{Pipeline: "orders", ID: "id1", Spec: "s", Inputs: "i"}
}

func dataName(n int) string { return fmt.Sprintf("day=1/hour=%d/part.jsonl", n) }

func deadName(n int) string { return fmt.Sprintf("%sbundle-%d.dead", commit.DeadLetterDir, n) }

func deadLine(t *testing.T, seq int) string {
	line, err := json.Marshal(deadletter.Letter{Stage: "writer", Reason: "not JSON", Seq: uint64(seq), Data: []byte{0xff}})
	must(t, err)
	return string(line) + "\n"
}

func emptyTarget(t *testing.T) objstore.Store {
	return open(t, t.TempDir(), target.Config{NoSync: true})
}

func newOutput(t *testing.T) *output {
	o := &output{Store: emptyTarget(t), t: t}
	must(t, target.Claim(t.Context(), o, orders()))
	entry := func(name, destination, data string) []commit.Entry {
		o.put(name, data)
		return []commit.Entry{{Name: name, Destination: destination, Size: int64(len(data)), Records: int64(strings.Count(data, "\n")), SHA256: commit.Checksum([]byte(data))}}
	}
	for n := range 3 {
		o.manifests = append(o.manifests, commit.Manifest{
			Header: commit.Header{
				Pipeline: "orders", PipelineID: "id1", Commit: int64(n), Window: fmt.Sprint("w", n), Last: n == 2,
				Source: &commit.Range{First: uint64(3*n + 1), Last: uint64(3*n + 3)},
			},
			Counts:      commit.Counts{Gathered: 3},
			Files:       entry(dataName(n), path.Dir(dataName(n)), "{}\n{}\n"),
			DeadLetters: entry(deadName(n), "", deadLine(t, n)),
		})
		o.rewrite(n, func(*commit.Manifest) {})
		o.put(commit.SuccessKey(path.Dir(dataName(n))), "")
	}
	o.put("day=1/_SUCCESS", "")
	o.put(commit.Success, "")
	return o
}

func (o *output) put(key, data string) { storetest.Put(o.t, o, key, data) }

func (o *output) remove(keys ...string) { must(o.t, o.Delete(o.t.Context(), keys)) }

func (o *output) rewrite(n int, change func(*commit.Manifest)) {
	change(&o.manifests[n])
	o.put(commit.ManifestKey(int64(n)), string(o.manifests[n].Encode()))
}

// interrupt takes the output back to just before the last commit's manifest.
func (o *output) interrupt() {
	o.remove(commit.Success, commit.ManifestKey(2), commit.SuccessKey(path.Dir(dataName(2))))
	o.put(commit.TempDir+"orders/id1/a", "{}\n{}\n")
	from := []commit.File{{Temp: commit.TempDir + "orders/id1/a", SHA256: o.manifests[2].Files[0].SHA256}}
	plan := commit.Plan{V: commit.Version, Commits: []commit.PlannedCommit{{Header: o.manifests[2].Header, Files: []commit.PlannedFile{{Name: dataName(2), From: from}}}}}
	o.put(commit.PlanKey("id1", 2), string(plan.Encode()))
}
