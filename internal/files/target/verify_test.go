package target_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/testkit/faults"
)

func TestSummaryAddsUpTheManifests(t *testing.T) {
	o := newOutput(t)
	want := target.Summary{
		Pipeline: "orders", Commits: 3, Destinations: 3, Files: 3, Bytes: 18, Records: 6, DeadLetters: 3,
		Source: &commit.Range{First: 1, Last: 9}, Finished: true,
	}
	summary, err := target.Summarize(t.Context(), o)
	must(t, err)
	report, err := target.Verify(t.Context(), o)
	must(t, err)
	if diff := cmp.Diff(want, summary) + cmp.Diff(want, report.Summary); diff != "" || !report.OK() {
		t.Errorf("%s%v", diff, report.Problems)
	}
}

func TestVerifyFinds(t *testing.T) {
	first, second, last := commit.ManifestKey(0), commit.ManifestKey(1), commit.ManifestKey(2)
	for name, c := range map[string]struct {
		harm func(*output)
		want []string
	}{
		"a missing file":      {func(o *output) { o.remove(dataName(1)) }, []string{"missing " + dataName(1)}},
		"a changed byte":      {func(o *output) { o.put(dataName(1), "{}\n[]\n") }, []string{"changed " + dataName(1)}},
		"lost dead letters":   {func(o *output) { o.put(deadName(0), "") }, []string{"changed " + deadName(0)}},
		"unlisted files":      {func(o *output) { o.put("x", ""); o.put(deadName(9), "") }, []string{"unlisted " + deadName(9), "unlisted x"}},
		"a damaged manifest":  {func(o *output) { o.put(last, `{"v":1}`) }, []string{"damaged " + last}},
		"a newer manifest":    {func(o *output) { o.put(last, `{"v":99}`) }, []string{"newer " + last}},
		"a damaged plan":      {func(o *output) { o.put(commit.PlanKey("id1", 0), "{") }, []string{"damaged " + commit.PlanKey("id1", 0)}},
		"a misplaced one":     {func(o *output) { o.put(last, string(o.manifests[0].Encode())) }, []string{"damaged " + last}},
		"a newer owner":       {func(o *output) { o.put(commit.OwnerKey, `{"pipeline":[],"v":2}`) }, []string{"newer " + commit.OwnerKey}},
		"another owner":       {func(o *output) { o.put(commit.OwnerKey, `{"v":1,"pipeline_id":"x"}`) }, []string{"inconsistent " + first}},
		"no owner":            {func(o *output) { o.remove(commit.OwnerKey) }, []string{"missing " + commit.OwnerKey}},
		"no marker":           {func(o *output) { o.remove(commit.Success) }, []string{"unfinished _SUCCESS"}},
		"a lost last commit":  {func(o *output) { o.remove(last, dataName(2), deadName(2)) }, []string{"inconsistent _SUCCESS"}},
		"a lost first commit": {func(o *output) { o.remove(first, dataName(0), deadName(0)) }, []string{"inconsistent " + second}},
		"a gap":               {func(o *output) { o.rewrite(1, func(m *commit.Manifest) { m.Source.First++ }) }, []string{"inconsistent " + second}},
		"an overlap":          {func(o *output) { o.rewrite(1, func(m *commit.Manifest) { m.Source.First-- }) }, []string{"inconsistent " + second}},
		"wrong totals":        {func(o *output) { o.rewrite(1, func(m *commit.Manifest) { m.Gathered++ }) }, []string{"inconsistent " + second}},
		"a name outside":      {func(o *output) { o.rewrite(2, func(m *commit.Manifest) { m.Files[0].Name = "../x" }) }, []string{"damaged " + last}},
		"a name twice": {
			func(o *output) { o.rewrite(2, func(m *commit.Manifest) { m.Files[0].Name = dataName(0) }) },
			[]string{"inconsistent " + dataName(0), "unlisted " + dataName(2)},
		},
		"no commit": {
			func(o *output) { o.remove(commit.Success, first, second, last, dataName(0), dataName(1), dataName(2)) },
			[]string{"unfinished " + commit.ManifestDir},
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOutput(t)
			c.harm(o)
			report, err := target.Verify(t.Context(), o)
			must(t, err)
			var got []string
			for _, p := range report.Problems {
				got = append(got, string(p.Kind)+" "+p.Name)
			}
			if !cmp.Equal(got, c.want) || report.OK() {
				t.Errorf("got %v, want %q", report.Problems, c.want)
			}
		})
	}
}

func TestVerifyPassesACommitThatIsUnderWay(t *testing.T) {
	o := newOutput(t)
	o.interrupt()
	report, err := target.Verify(t.Context(), o)
	must(t, err)
	if !report.OK() || report.Finished || report.Commits != 2 || report.Uncommitted != 2 || report.TempObjects != 1 {
		t.Errorf("got %+v", report)
	}
}

func TestVerifyCountsMoreProblemsThanItSpellsOut(t *testing.T) {
	o := newOutput(t)
	for i := range target.ProblemsListed + 1 {
		o.put(fmt.Sprint("foreign/", i), "")
	}
	report, err := target.Verify(t.Context(), o)
	must(t, err)
	if report.Counts[target.Unlisted] != target.ProblemsListed+1 || len(report.Problems) != target.ProblemsListed {
		t.Errorf("%v counted, %d spelt out", report.Counts, len(report.Problems))
	}
}

func TestVerifyTakesNoFailureOfTheStoreForAFinding(t *testing.T) {
	o := newOutput(t)
	o.interrupt()
	for n := 1; ; n++ {
		in := faults.New()
		in.At(n, faults.FailBefore)
		report, err := target.Verify(t.Context(), in.Store(o))
		if len(in.Fired()) == 0 {
			must(t, err)
			break
		}
		if !errors.Is(err, faults.ErrInjected) {
			t.Errorf("after %v: got %+v, %v", in.Fired(), report, err)
		}
	}
	if _, err := target.Verify(t.Context(), emptyTarget(t)); !errors.Is(err, target.ErrNoOutput) {
		t.Errorf("an empty directory gave %v", err)
	}
}

func TestDeadLettersComeOnceInOrderCommittedOrNot(t *testing.T) {
	o := newOutput(t)
	o.interrupt()
	read := func() (seqs []uint64, last error) {
		for letter, err := range target.DeadLetters(t.Context(), o) {
			if last = err; err == nil && string(letter.Data) == "\xff" {
				seqs = append(seqs, letter.Seq)
			}
		}
		return seqs, last
	}
	if seqs, err := read(); err != nil || !cmp.Equal(seqs, []uint64{0, 1, 2}) {
		t.Errorf("got %v, %v", seqs, err)
	}
	for data, want := range map[string]string{"": "has changed", deadLine(t, 7): "has changed", "{\n": "line 1"} {
		o.put(deadName(1), data)
		_, err := read()
		wantMessage(t, err, want)
	}
	o.remove(deadName(1))
	_, err := read()
	wantMessage(t, err, deadName(1))
}
