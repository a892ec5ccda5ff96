package target

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

// verifyAtOnce is how many files verify reads in parallel.
const verifyAtOnce = 32

// ErrNoOutput means that Millrace has written nothing at the place given to Verify.
var ErrNoOutput = errors.New("there is no " + commit.Dir + " here; give the path or URL that was the pipeline's --to")

// Verify reads every committed file and holds it against its manifest. An error
// means that it could not look; what it found is in the report.
//
// A pipeline may be running. Things are looked at in the reverse of the order in
// which a commit writes them, so whatever is seen has its plan or manifest seen too.
func Verify(ctx context.Context, store objstore.Store) (*Report, error) {
	v := &verifier{
		store:  store,
		report: Report{Counts: make(map[Kind]int), Problems: []Problem{}},
		found:  make(map[string]bool),
		listed: make(map[string]int64),
	}
	for _, step := range []func(context.Context) error{v.readMarker, v.listObjects, v.readOwner, v.readPlans, v.readFates, v.checkCommits, v.checkTable, v.checkAbsent, v.checkEnd} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	v.checkUnlisted()
	v.report.sort()
	return &v.report, nil
}

type verifier struct {
	holding
	store      objstore.Store
	marked     bool
	owner      Owner
	found      map[string]bool  // the files that stand; true if a plan names one
	listed     map[string]int64 // the commit of each file that a manifest lists
	tally      tally
	unreadable bool // some manifest is, so nobody can tell which files are foreign

	mu     sync.Mutex // guards the report's problems
	report Report
}

func (v *verifier) problem(kind Kind, name, format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.report.Counts[kind]++
	if len(v.report.Problems) < ProblemsListed {
		v.report.Problems = append(v.report.Problems, Problem{kind, name, fmt.Sprintf(format, args...)})
	}
}

// unlessFormat turns an error about a stored format into a problem, and returns any other.
func (v *verifier) unlessFormat(name string, err error) error {
	format, ok := errors.AsType[*commit.FormatError](err)
	if !ok {
		return err
	}
	if named, ok := errors.AsType[*objstore.Error](err); ok {
		name = named.Key
	}
	kind := Damaged
	if versioned.IsNewer(err) {
		kind = Newer
	}
	v.problem(kind, name, "%v", format)
	return nil
}

func (v *verifier) readMarker(ctx context.Context) (err error) {
	v.marked, err = isMarked(ctx, v.store)
	return err
}

func (v *verifier) listObjects(ctx context.Context) error {
	ours := false
	for info, err := range v.store.List(ctx, "") {
		if err != nil {
			return err
		}
		internal := strings.HasPrefix(info.Key, commit.Dir)
		ours = ours || internal
		v.notePlan(info.Key)
		switch {
		case strings.HasPrefix(info.Key, commit.TempDir):
			v.report.TempObjects++
		case strings.HasPrefix(info.Key, commit.DeadLetterDir), !internal && path.Base(info.Key) != commit.Success:
			v.found[info.Key] = false
		}
	}
	if !ours {
		return ErrNoOutput
	}
	return nil
}

func (v *verifier) readOwner(ctx context.Context) (err error) {
	v.owner, err = ReadOwner(ctx, v.store)
	switch {
	case errors.Is(err, objstore.ErrNotFound):
		v.problem(Missing, commit.OwnerKey, "the target has no owner file")
		return nil
	case v.owner.Clearing:
		v.problem(Unfinished, commit.OwnerKey, "%v", &OwnedError{v.owner})
	}
	return v.unlessFormat(commit.OwnerKey, err)
}

func (v *verifier) readPlans(ctx context.Context) error {
	for plan, err := range plans(ctx, v.store) {
		if err := v.unlessFormat(commit.PlanDir, err); err != nil {
			return err
		}
		for _, name := range cmp.Or(plan, &commit.Plan{}).Names() {
			if _, stands := v.found[name]; stands {
				v.found[name] = true
			}
		}
	}
	return nil
}

func (v *verifier) checkCommits(ctx context.Context) error {
	files, ctx := errgroup.WithContext(ctx)
	files.SetLimit(verifyAtOnce)
	var failed error
	for m, err := range Manifests(ctx, v.store) {
		if failed = v.unlessFormat(commit.ManifestDir, err); failed != nil {
			break
		}
		if err != nil {
			v.unreadable = true
			continue
		}
		v.checkManifest(m)
		for _, entry := range entries(m) {
			if v.mustStand(m, entry) {
				files.Go(func() error { return v.checkFile(ctx, m, entry) })
			}
		}
	}
	return cmp.Or(files.Wait(), failed)
}

func (v *verifier) checkManifest(m *commit.Manifest) {
	key := commit.ManifestKey(m.Commit)
	// An owner that took the target over is that of its takeover's commit, and else of the first.
	of := m.PipelineID
	if v.owner.Since == 0 && m.Takeover != nil {
		of = m.Takeover.PipelineID
	}
	if first := v.owner.Since == 0 && v.tally.sum.Commits == 0; (first || m.Commit == v.owner.Since-1) && v.owner.ID != "" && of != v.owner.ID {
		v.problem(Inconsistent, key, "it is of pipeline %s (%s), but the target's owner is %s (%s)", m.Pipeline, m.PipelineID, v.owner.Pipeline, v.owner.ID)
	}
	for _, detail := range v.tally.add(m) {
		v.problem(Inconsistent, key, "%s", detail)
	}
	for _, entry := range entries(m) {
		if earlier, twice := v.listed[entry.Name]; twice {
			v.problem(Inconsistent, entry.Name, "commit %d lists it, and so does commit %d", earlier, m.Commit)
		}
		v.listed[entry.Name] = m.Commit
	}
}

// checkFile asks for the file by name, since a listing can hide one.
func (v *verifier) checkFile(ctx context.Context, m *commit.Manifest, entry commit.Entry) error {
	object, err := v.store.Open(ctx, entry.Name)
	if errors.Is(err, objstore.ErrNotFound) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.absent = append(v.absent, absence{entry, m})
		return nil
	}
	if err != nil {
		return err
	}
	defer object.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, object)
	if err != nil {
		return fmt.Errorf("read %s: %w", entry.Name, err)
	}
	if change := difference(entry, size, hash.Sum(nil)); change != "" {
		v.problem(Changed, entry.Name, "%s", change)
	}
	return nil
}

// difference says how a file differs from its entry, if it does.
func difference(entry commit.Entry, size int64, sum []byte) string {
	switch found := hex.EncodeToString(sum); {
	case size != entry.Size:
		return fmt.Sprintf("it has %d bytes, and its manifest says %d", size, entry.Size)
	case !strings.EqualFold(found, entry.SHA256):
		return fmt.Sprintf("its SHA-256 is %s, and its manifest says %s", found, entry.SHA256)
	}
	return ""
}

// checkEnd accepts a target whose commits go on: that is a windowed pipeline's usual state.
func (v *verifier) checkEnd(ctx context.Context) (err error) {
	ended := v.tally.coverage.Ended()
	if ended && !v.marked {
		if v.marked, err = isMarked(ctx, v.store); err != nil {
			return err
		}
	}
	v.report.Summary = v.tally.summary(v.marked)
	v.report.Pipeline = cmp.Or(v.report.Pipeline, v.owner.Pipeline)
	const resume = "if the pipeline is not running, run the same command again"
	switch {
	case v.unreadable || v.owner.Clearing: // which explains whatever else is amiss
	case v.marked && !ended:
		v.problem(Inconsistent, commit.Success, "it marks the target as finished, but the manifest of a last commit is missing")
	case ended && !v.marked:
		v.problem(Unfinished, commit.Success, "the last commit is made, but this marker is missing; %s", resume)
	case v.report.Commits == 0:
		v.problem(Unfinished, commit.ManifestDir, "nothing is committed yet; %s", resume)
	}
	return nil
}

func (v *verifier) checkUnlisted() {
	ended := v.tally.coverage.Ended()
	for _, name := range slices.Sorted(maps.Keys(v.found)) {
		if _, listed := v.listed[name]; listed || v.unreadable {
			continue
		}
		if slices.ContainsFunc(v.report.Takeovers, func(t Takeover) bool { return t.Voids(name) }) && strings.HasPrefix(name, commit.DeadLetterDir) {
			continue // a replaced finalizer's, which every reader passes over
		}
		// Dead letters appear as soon as their bundle has a winner, ahead of any plan.
		if planned := v.found[name] || strings.HasPrefix(name, commit.DeadLetterDir); planned && !ended {
			v.report.Uncommitted++
			continue
		}
		v.problem(Unlisted, name, "no manifest lists it")
	}
}
