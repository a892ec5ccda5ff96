package commit

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/files/naming"
)

// tester is what *testing.T, *testing.B and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func same[T any](t tester, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// complete fills in the names. A window's files are called W-P-S.
func complete(t tester, c Config, destination string) Config {
	template := "S-of-N"
	if c.Window > 0 {
		template = "W-P-S"
	}
	var err error
	c.Pipeline, c.PipelineID = "p", "id"
	c.FileName, err = naming.ParseFileName("", template, "", c.Window > 0)
	must(t, err)
	c.Destination, err = naming.ParseDestination(destination)
	must(t, err)
	return c
}

func tempFile(bundle int64, attempt string, index int, size int64) File {
	name := TempName(TempPrefix("p", "id"), bundle, attempt, index)
	return File{Temp: name, Size: size, Records: 1, SHA256: Checksum([]byte(name))}
}

// feed adds the messages, and returns the rounds that they make due.
func feed(t tester, g *Gatherer, results ...FileResult) (rounds []*Round) {
	t.Helper()
	for _, r := range results {
		must(t, g.Add(r.Encode()))
		for {
			step, ok, err := g.Next()
			must(t, err)
			if !ok {
				break
			}
			if step.Round != nil {
				rounds = append(rounds, step.Round)
			}
		}
	}
	return rounds
}

func plans(t tester, rounds []*Round) (all []*Plan) {
	t.Helper()
	for _, round := range rounds {
		plan, err := round.Plan()
		must(t, err)
		all = append(all, plan)
	}
	return all
}

// drawPipeline draws settings, and the messages of one attempt at each bundle.
func drawPipeline(t *rapid.T) (Config, []FileResult) {
	c := complete(t, Config{
		Shards:      rapid.IntRange(0, 3).Draw(t, "shards"),
		FileSize:    rapid.Int64Range(0, 20).Draw(t, "file size"),
		SkipIfEmpty: rapid.Bool().Draw(t, "skip"),
		Batch:       rapid.Bool().Draw(t, "batch"),
		Window:      time.Duration(rapid.IntRange(0, 2).Draw(t, "window")) * time.Minute,
		Lateness:    time.Duration(rapid.IntRange(0, 30).Draw(t, "lateness")) * time.Second,
	}, "%F")
	var results []FileResult
	cut := Bundle{Source: After(6), Time: noon}
	for number, n := int64(0), rapid.Int64Range(1, 12).Draw(t, "bundles"); number < n; number++ {
		cut = Bundle{
			Number: number, Source: After(cut.Source.Last), Last: number == n-1,
			Time: cut.Time + Millis(rapid.IntRange(-1000, 90_000).Draw(t, "gap")), CaughtUp: rapid.Bool().Draw(t, "caught up"),
		}
		written := make([]FileResult, rapid.IntRange(0, 4).Draw(t, "files"))
		for i := range written {
			cut.Source.Last++
			f, r := tempFile(number, "a", i, rapid.Int64Range(1, 10).Draw(t, "size")), &written[i]
			if rapid.IntRange(0, 5).Draw(t, "dead") == 0 {
				r.DeadLetters = []DeadLetterFile{{File: f, Causes: map[string]int64{"bad": 1}}}
				continue
			}
			if c.Shards > 0 {
				f.Shard = new(rapid.IntRange(0, c.Shards-1).Draw(t, "shard"))
			}
			r.Destination, r.Files = rapid.SampledFrom([]string{"", "x", "y/z"}).Draw(t, "destination"), []File{f}
			if c.Window > 0 {
				at := cut.Time + Millis(rapid.IntRange(-300, 200).Draw(t, "event time")*1000)
				r.Window = &Window{Start: at.WindowStart(c.Window), Latest: at}
			}
		}
		results = append(results, Announce(cut, uint64(number+1), "a", written)...)
	}
	return c, results
}

func TestAnyOrderRepetitionAndRestartGivesOnePlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, results := drawPipeline(t)
		want := plans(t, feed(t, NewGatherer(c), results...))

		noisy := slices.Concat(results, rapid.SliceOf(rapid.SampledFrom(results)).Draw(t, "repeats"))
		for _, r := range results {
			if r.Part > 0 { // an attempt that never becomes complete
				r.Attempt = "unfinished"
				noisy = append(noisy, r)
			}
		}
		g := NewGatherer(c)
		var got []*Plan
		for _, r := range rapid.Permutation(noisy).Draw(t, "order") {
			got = append(got, plans(t, feed(t, g, r))...)
			if rapid.IntRange(0, 3).Draw(t, "restart") == 0 {
				var err error
				g, _, err = Restore(c, g.Checkpoint(Committed{}))
				must(t, err)
			}
		}
		same(t, "plans", got, want)
	})
}

func TestEveryTempObjectIsCommittedOnceAndCommitsCoverTheSource(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, results := drawPipeline(t)
		var announced, used, names []string
		var coverage Coverage
		g := NewGatherer(c)
		for _, r := range results {
			announced = append(announced, r.temps()...)
			for _, round := range feed(t, g, r) {
				used = append(used, round.Temps()...)
				plan := plans(t, []*Round{round})[0]
				names = append(names, plan.Names()...)
				for _, planned := range plan.Commits {
					var entries []Entry
					for _, f := range planned.Files {
						entries = append(entries, f.Entry())
					}
					same(t, "problems", coverage.Add(planned.Manifest(entries)), nil)
				}
			}
			same(t, "garbage", len(g.Garbage(announced)), len(used))
		}
		slices.Sort(announced)
		slices.Sort(used)
		same(t, "temp objects", used, announced)
		must(t, checkNames(names))
		source, _ := coverage.Source()
		same(t, "source", source, Range{7, results[len(results)-1].Cut.Source.Last})
		same(t, "ended", coverage.Ended(), true)
	})
}

func external(bundle int64, attempt string, part, parts int, to string, files ...File) FileResult {
	return FileResult{Bundle: bundle, Attempt: attempt, Part: part, Parts: parts, Destination: to, Files: files}
}

// layout freezes an external write, and spells each file with its temp objects.
func layout(t tester, c Config, bundles int64, results ...FileResult) (files []string) {
	t.Helper()
	c.External = true
	g := NewGatherer(complete(t, c, ""))
	feed(t, g, results...)
	g.Expect(bundles)
	for _, f := range plans(t, []*Round{g.Freeze()})[0].Commits[0].Files {
		for _, from := range f.From {
			f.Name += " " + strings.ReplaceAll(strings.TrimPrefix(from.Temp, TempPrefix("p", "id")+"000000000"), "-000000", "")
		}
		files = append(files, f.Name)
	}
	return files
}

func TestFirstCompleteAttemptWins(t *testing.T) {
	same(t, "files", layout(t, Config{}, 2,
		external(1, "a", 0, 2, "", tempFile(1, "a", 0, 1)),
		external(1, "b", 0, 1, "", tempFile(1, "b", 0, 1)),
		external(1, "a", 1, 2, "", tempFile(1, "a", 1, 1)),
		external(1, "e", 0, 1, "", tempFile(1, "e", 0, 1)),
		external(0, "c", 0, 1, "", tempFile(0, "c", 0, 1)),
		external(0, "d", 0, 1, "", tempFile(0, "d", 0, 1)),
	), []string{"0-of-2 0-c0", "1-of-2 1-b0"})
}

func TestFilesAreNumberedByTempName(t *testing.T) {
	same(t, "files", layout(t, Config{}, 1, external(0, "a", 0, 1, "", tempFile(0, "a", 1, 1), tempFile(0, "a", 0, 1))),
		[]string{"0-of-2 0-a0", "1-of-2 0-a1"})
}

func TestFileSizeJoinsNeighbours(t *testing.T) {
	var files []File
	for i, size := range []int64{4, 6, 1, 30, 5, 4} {
		files = append(files, tempFile(0, "a", i, size))
	}
	same(t, "files", layout(t, Config{FileSize: 10}, 1, external(0, "a", 0, 1, "", files...)),
		[]string{"0-of-4 0-a0 0-a1", "1-of-4 0-a2", "2-of-4 0-a3", "3-of-4 0-a4 0-a5"})
}

func TestEmptyMarkers(t *testing.T) {
	root, named := external(0, "a", 0, 1, ""), external(1, "a", 0, 1, "x")
	same(t, "no bundles", layout(t, Config{}, 0), []string{"0-of-1"})
	same(t, "root marker", layout(t, Config{Shards: 2}, 1, root), []string{"0-of-2", "1-of-2"})
	same(t, "named marker", layout(t, Config{}, 2, root, named), []string{"x/0-of-1"})
	same(t, "skipped", layout(t, Config{SkipIfEmpty: true, Shards: 2}, 2, root, named), nil)
}

func TestNamesThatCannotStandTogether(t *testing.T) {
	c := complete(t, Config{External: true}, "")
	for says, change := range map[string]func(*Config, *FileResult){
		"both a file and a folder": func(_ *Config, r *FileResult) { r.Destination = "0-of-1" },
		"two files would be named": func(c *Config, _ *FileResult) { c.FileName, _ = naming.ParseFileName("file", "-NN", "", false) },
	} {
		c, second := c, external(1, "a", 0, 1, "", tempFile(1, "a", 0, 1))
		change(&c, &second)
		g := NewGatherer(c)
		feed(t, g, external(0, "a", 0, 1, "", tempFile(0, "a", 0, 1)), second)
		g.Expect(2)
		_, err := g.Freeze().Plan()
		wantError(t, err, says)
	}
}

func TestLongestDestinationHasRoomForItsFiles(t *testing.T) {
	folder := strings.Repeat("abc/", naming.MaxDestinationBytes/4-1) + "abcd"
	same(t, "files", layout(t, Config{}, 1, external(0, "a", 0, 1, folder)), []string{folder + "/0-of-1"})
}

func TestPlanThatLeavesItsPlacesIsDamaged(t *testing.T) {
	for _, f := range []PlannedFile{{Name: "../up"}, {Name: OwnerKey}, {Name: "a", From: []File{{Temp: "data"}}}} {
		_, err := DecodePlan((&Plan{V: Version, Commits: []PlannedCommit{{Files: []PlannedFile{f}}}}).Encode())
		wantError(t, err, "the plan is damaged")
	}
}

func wantError(t tester, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want an error that says %q", err, says)
	}
}

func TestResultsThatContradictEarlierOnesAreRefused(t *testing.T) {
	g := NewGatherer(complete(t, Config{External: true}, ""))
	first := tempFile(0, "a", 0, 1)
	feed(t, g, external(0, "a", 0, 1, "", first), external(1, "a", 0, 2, "x"))
	wantError(t, g.Add(external(1, "a", 0, 2, "y").Encode()), "came before with other content")
	wantError(t, g.Add(external(1, "a", 1, 3, "y").Encode()), "an earlier part of this attempt said 2")
	wantError(t, g.Add(external(1, "a", 1, 2, "y", first).Encode()), "announced twice")
	same(t, "waiting", g.Waiting(), `bundle 1 is missing part 1 of 2 (attempt "a")`)

	feed(t, g, external(1, "a", 1, 2, "y"))
	same(t, "waiting", g.Waiting(), "")
	same(t, "ending below what was gathered", g.Expect(1), false)
	same(t, "ending above", g.Expect(3), true)
	same(t, "waiting", g.Waiting(), "bundle 2 has no result yet")
	same(t, "frozen", g.Freeze() != nil, false)
}

func TestBundlesThatDoNotFollowEachOther(t *testing.T) {
	g := NewGatherer(complete(t, Config{}, ""))
	feed(t, g, Announce(Bundle{Source: Range{1, 5}}, 1, "a", nil)...)
	must(t, g.Add(Announce(Bundle{Number: 1, Source: Range{5, 9}}, 2, "a", nil)[0].Encode()))
	_, _, err := g.Next()
	wantError(t, err, "bundle 1 begins at source sequence 5, but bundle 0 ends at 5")
}

func BenchmarkGatherAndPlan100000(b *testing.B) {
	const n = 100_000
	c := complete(b, Config{External: true}, "")
	messages := make([][]byte, n)
	for i := range int64(n) {
		messages[i] = external(i, "a1f0", 0, 1, fmt.Sprint("d=", i%8), tempFile(i, "a1f0", 0, 912)).Encode()
	}
	b.ReportAllocs()
	for b.Loop() {
		g := NewGatherer(c)
		for _, m := range messages {
			must(b, g.Add(m))
			_, _, err := g.Next()
			must(b, err)
		}
		g.Expect(n)
		plan, err := g.Freeze().Plan()
		must(b, err)
		b.SetBytes(int64(len(plan.Encode())))
	}
}
