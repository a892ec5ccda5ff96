package finalizer

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/objstore"
)

const (
	// probeUpTo is the most names that are asked for one by one in a target that
	// earlier commits have filled. Stores read a whole folder to list any part of
	// it, so there a listing would grow with the pipeline's age.
	probeUpTo = 64
	// strangers is how many objects a listing may pass, beyond a few for each
	// name that it is about, before asking by name is the cheaper way.
	strangers = 10_000
)

// checkPlan halts, before anything has moved, on what would stop the plan midway.
func (t *term) checkPlan(ctx context.Context, round *commit.Round, plan *commit.Plan) error {
	s, err := t.takeInventory(ctx, plan.Commits)
	if err != nil {
		return err
	}
	for _, name := range plan.Names() {
		if _, taken := s.found[name]; taken {
			return control.Haltf(control.NameTaken, "%q exists already in %s", name, t.p.Spec.To)
		}
	}
	if !round.Last {
		return t.statTemps(ctx, plan)
	}
	if !s.sawTemps {
		for info, err := range t.store.List(ctx, t.config.TempPrefix()) {
			if err != nil {
				return fmt.Errorf("listing the temp objects: %w", err)
			}
			s.temps[info.Key] = info.Size
		}
	}
	return checkTemps(plan, s.temps)
}

// statTemps asks for each temp object by name, since their folder may hold a long backlog.
// A stored plan cannot be given up, so a loss must be found before that.
func (t *term) statTemps(ctx context.Context, plan *commit.Plan) error {
	var mu sync.Mutex
	keys, sizes := plan.Temps(), map[string]int64{}
	err := each(ctx, len(keys), func(ctx context.Context, i int) error {
		info, err := t.store.Stat(ctx, keys[i])
		if errors.Is(err, objstore.ErrNotFound) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		sizes[keys[i]] = info.Size
		return err
	})
	if err != nil {
		return fmt.Errorf("looking at the temp objects: %w", err)
	}
	return checkTemps(plan, sizes)
}

func checkTemps(plan *commit.Plan, sizes map[string]int64) error {
	for _, c := range plan.Commits {
		for _, f := range c.Files {
			for _, from := range f.From {
				if size, ok := sizes[from.Temp]; !ok {
					return lostTemp(control.TempLost, from.Temp)
				} else if size != from.Size {
					return damagedTemp(control.TempLost, from.Temp, fmt.Sprintf("it has %d bytes, but %d were announced", size, from.Size))
				}
			}
		}
	}
	return nil
}

// takeInventory finds those of the commits' files that exist. It halts on an object
// where a folder is wanted, and on a folder where a file is.
func (t *term) takeInventory(ctx context.Context, commits []commit.PlannedCommit) (*inventory, error) {
	s := &inventory{term: t, names: map[string]bool{}, folders: map[string]bool{}, found: map[string]int64{}, temps: map[string]int64{}}
	var all []string
	var groups [][]string // the names of one destination in one commit
	for _, c := range commits {
		for i, f := range c.Files {
			if i == 0 || f.Destination != c.Files[i-1].Destination {
				groups = append(groups, nil)
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], f.Name)
			all, s.names[f.Name] = append(all, f.Name), true
		}
	}
	if len(all) == 0 {
		return s, nil
	}
	folders := commit.Folders(all)
	for _, folder := range folders {
		s.folders[folder] = true
	}
	listed := false
	if commits[0].Commit == 0 {
		// As a rule the target is empty, and one listing answers everything.
		var err error
		if listed, err = s.list(ctx, all); err != nil {
			return nil, err
		}
	}
	if listed {
		// The listing has passed every folder but those above its prefix.
		prefix := commonPrefix(all)
		folders, s.sawTemps = commit.Folders([]string{prefix + "x"}), prefix == ""
	}
	err := each(ctx, len(folders), func(ctx context.Context, i int) error { return s.stat(ctx, folders[i]) })
	if err == nil && !listed {
		err = s.byGroup(ctx, groups)
	}
	return s, err
}

type inventory struct {
	*term
	names, folders map[string]bool

	mu    sync.Mutex
	found map[string]int64 // sizes, by name
	// temps holds the temp objects that a listing has passed: all, if sawTemps.
	temps    map[string]int64
	sawTemps bool
}

func (s *inventory) byGroup(ctx context.Context, groups [][]string) error {
	var mu sync.Mutex
	var rest []string
	err := each(ctx, len(groups), func(ctx context.Context, i int) error {
		if len(groups[i]) > probeUpTo {
			if listed, err := s.list(ctx, groups[i]); listed || err != nil {
				return err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		rest = append(rest, groups[i]...)
		return nil
	})
	if err != nil {
		return err
	}
	return each(ctx, len(rest), func(ctx context.Context, i int) error {
		for info, err := range s.store.List(ctx, rest[i]+"/") {
			if err != nil {
				return fmt.Errorf("looking for taken names: %w", err)
			}
			return s.see(info)
		}
		return s.stat(ctx, rest[i])
	})
}

// list looks for the names with one listing, and gives up if that is mostly of
// other objects.
func (s *inventory) list(ctx context.Context, names []string) (complete bool, err error) {
	budget := strangers + 4*len(names)
	for info, err := range s.store.List(ctx, commonPrefix(names)) {
		if err != nil {
			return false, fmt.Errorf("looking for taken names: %w", err)
		}
		if strings.HasPrefix(info.Key, commit.TempDir) {
			s.mu.Lock()
			s.temps[info.Key] = info.Size
			s.mu.Unlock()
		} else if budget--; budget < 0 {
			return false, nil
		}
		if err := s.see(info); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (s *inventory) stat(ctx context.Context, key string) error {
	info, err := s.store.Stat(ctx, key)
	if errors.Is(err, objstore.ErrNotFound) {
		return nil
	} else if err != nil {
		return haltIfFinal(control.TempLost, fmt.Errorf("looking for taken names: %w", err))
	}
	return s.see(info)
}

func (s *inventory) see(info objstore.Info) error {
	if s.folders[info.Key] {
		return control.Haltf(control.NameTaken, "the object %q stands where the folder %q is wanted in %s", info.Key, info.Key+"/", s.p.Spec.To)
	}
	for above := path.Dir(info.Key); above != "." && above != "/"; above = path.Dir(above) {
		if s.names[above] {
			return control.Haltf(control.NameTaken, "the folder %q stands where a file is wanted in %s", above+"/", s.p.Spec.To)
		}
	}
	if s.names[info.Key] {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.found[info.Key] = info.Size
	}
	return nil
}

// commonPrefix returns a start that all names share, which a store accepts as a
// prefix: it ends on a whole character, and not in a segment of dots.
func commonPrefix(names []string) string {
	prefix := names[0]
	for _, name := range names[1:] {
		n := 0
		for n < len(prefix) && n < len(name) && prefix[n] == name[n] {
			n++
		}
		prefix = prefix[:n]
	}
	return strings.TrimRight(strings.ToValidUTF8(prefix, ""), ".")
}
