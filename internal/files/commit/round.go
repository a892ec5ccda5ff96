package commit

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

const (
	// maxCommitDestinations is the most destinations in one commit.
	maxCommitDestinations = 1_000_000
	// maxCommitFiles is the most final files in one plan, empty shards included.
	maxCommitFiles = 5_000_000
	// lateFileSize is the size up to which late files are joined when the
	// pipeline has no file size of its own.
	lateFileSize = 64 << 20
)

// Round is the commits that one bundle made due, with their files frozen. They
// share a plan, so that the end of a run over many windows is one piece of work.
type Round struct {
	// First is the number of its first commit.
	First int64
	// Folders get their _SUCCESS after the commits. A round may have only these.
	Folders []string
	// Last says that the pipeline ends with this round.
	Last bool

	config  *Config
	commits []frozen
}

type frozen struct {
	Header
	counts Counts
	passed gap.Record   // not in the digest, which a build that knows no gaps must agree on
	tally  record.Tally // nor is this
	start  Millis
	pane   *pane
	dead   []DeadLetters
}

func (g *Gatherer) newRound() *Round { return &Round{First: g.Totals.Commits, config: &g.config} }

// Commits is the number of commits in the round.
func (r *Round) Commits() int { return len(r.commits) }

// Digest identifies the frozen set. Unlike the plan it does not depend on a
// setting that can change, so it tells whether a stored plan is this round's.
func (r *Round) Digest() string {
	h := sha256.New()
	for _, c := range r.commits {
		h.Write(marshal(PlannedCommit{Header: c.Header, Counts: c.counts, DeadLetters: c.dead}))
		for _, name := range slices.Sorted(maps.Keys(c.pane.Destinations)) {
			fmt.Fprintf(h, "%s\x00", name)
			for _, f := range c.pane.Destinations[name].sorted() {
				fmt.Fprintf(h, "%s\x00%s\x00", f.Temp, f.SHA256)
			}
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}

// sorted returns the files by temp name, which is the one order that does not
// depend on how a writer split and numbered its messages.
func (d *destination) sorted() []File {
	slices.SortFunc(d.Files, func(a, b File) int { return strings.Compare(a.Temp, b.Temp) })
	return d.Files
}

// Plan gives every file its final name. An error means that the settings cannot
// name these files.
func (r *Round) Plan() (*Plan, error) {
	plan := &Plan{V: Version, Digest: r.Digest()}
	if err := r.checkSize(); err != nil {
		return nil, err
	}
	for _, c := range r.commits {
		planned := PlannedCommit{Header: c.Header, Counts: c.counts, Tally: c.tally, Passed: Passed(c.passed), DeadLetters: c.dead}
		for _, folder := range slices.Sorted(maps.Keys(c.pane.Destinations)) {
			shards := r.config.shard(c.pane.Destinations[folder].sorted(), c.pane.Late)
			for i, from := range shards {
				name := r.config.FileName.Name(i, len(shards), c.start.Time(), c.Pane)
				planned.Files = append(planned.Files, PlannedFile{Name: path.Join(folder, name), Destination: folder, From: from})
			}
		}
		plan.Commits = append(plan.Commits, planned)
	}
	if err := checkNames(plan.Names()); err != nil {
		return nil, err
	}
	return plan, nil
}

// ErrTooMany is in the error of a round that makes more files than --max-files allows.
var ErrTooMany = errors.New("over the limit")

// checkSize refuses a round that is too large, before its plan takes the memory.
func (r *Round) checkSize() error {
	destinations, files := 0, 0
	for _, c := range r.commits {
		destinations = max(destinations, len(c.pane.Destinations))
		for _, d := range c.pane.Destinations {
			files += cmp.Or(r.config.Shards, len(r.config.shard(d.sorted(), c.pane.Late)))
		}
	}
	if most := r.config.MaxFiles; destinations <= max(maxCommitDestinations, most) && files <= max(maxCommitFiles, most) {
		return nil
	}
	return fmt.Errorf("commit %d makes %d files in %d destinations, which is %w, since each takes memory; "+
		"a coarser --destination or fewer --shards spare later commits that; `millrace update %s --max-files %d` lets this one through",
		r.First, files, destinations, ErrTooMany, r.config.Pipeline, max(files, destinations))
}

// shard divides a destination's sorted temp objects among its final files.
func (c *Config) shard(files []File, late bool) [][]File {
	if c.SkipIfEmpty && !slices.ContainsFunc(files, func(f File) bool { return f.Records > 0 }) {
		return nil
	}
	if c.Shards > 0 || len(files) == 0 {
		shards := make([][]File, max(c.Shards, 1))
		for _, f := range files {
			shards[*f.Shard] = append(shards[*f.Shard], f)
		}
		return shards
	}
	target := c.FileSize
	if late {
		target = cmp.Or(target, lateFileSize)
	}
	var shards [][]File
	start, size := 0, int64(0)
	for i, f := range files {
		if i > start && (target == 0 || size+f.Size > target || f.Schema != files[start].Schema) {
			shards = append(shards, files[start:i])
			start, size = i, 0
		}
		size += f.Size
	}
	return append(shards, files[start:])
}

// checkName refuses a name that leaves the target or is one of Millrace's own.
func checkName(name string) error {
	if strings.HasPrefix(name+"/", Dir) || path.Base(name) == Success {
		return errors.New("that name is reserved")
	}
	return naming.CheckPath(name)
}

// checkNames refuses names that cannot all stand in one target.
func checkNames(names []string) error {
	taken := make(map[string]bool, len(names))
	for _, name := range names {
		if err := checkName(name); err != nil {
			return fmt.Errorf("no file can be named %q: %w; change --prefix or --destination", name, err)
		}
		if taken[name] {
			return fmt.Errorf("two files would be named %q; put an S in --shard-template, or use --shards 1", name)
		}
		taken[name] = true
	}
	for _, folder := range Folders(names) {
		if taken[folder] {
			return fmt.Errorf("%q would be both a file and a folder; change --prefix or --destination", folder)
		}
	}
	return nil
}

// Folders returns every folder on the way to the given keys, each once.
func Folders(keys []string) []string {
	var folders []string
	seen := map[string]bool{".": true}
	for _, key := range keys {
		for folder := path.Dir(key); !seen[folder]; folder = path.Dir(folder) {
			seen[folder] = true
			folders = append(folders, folder)
		}
	}
	return folders
}

// Temps returns the temp objects that the round's commits use up.
func (r *Round) Temps() []string {
	var temps []string
	for _, c := range r.commits {
		for _, d := range c.pane.Destinations {
			for _, f := range d.Files {
				temps = append(temps, f.Temp)
			}
		}
		for _, d := range c.dead {
			if d.Temp != "" {
				temps = append(temps, d.Temp)
			}
		}
	}
	return temps
}
