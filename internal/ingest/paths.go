package ingest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const stdinPath = "-"

// resolve turns a command's arguments into the names of files. It keeps their
// order, and sorts by name within a folder or a glob.
func resolve(paths, skip []string, note func(string, ...any)) (names []string, err error) {
	t := tree{note: note}
	for _, dir := range skip {
		if info, err := os.Stat(dir); err == nil {
			t.skip = append(t.skip, info)
		}
	}
	for _, path := range paths {
		found := []string{path}
		switch info, statErr := os.Stat(path); {
		case path == stdinPath:
			if slices.Contains(names, stdinPath) {
				return nil, refuse("standard input (-) is given twice, and can be read only once")
			}
		case statErr == nil && info.IsDir():
			if found, err = t.walk(path); err == nil && len(found) == 0 {
				note("the folder %s holds no files to read", path)
			}
		case statErr == nil:
		case strings.Contains(path, "://"):
			err = refuse("input %s: inputs are local files; download it, or pipe it in with -", path)
		case strings.ContainsAny(path, "*?["):
			found, err = t.glob(path)
		default:
			err = statErr
		}
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = refuse("input %s: %w", failed.Path, failed.Err)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, found...)
	}
	return names, nil
}

// tree is the file system below root, whose listings leave out what Millrace itself keeps there.
type tree struct {
	root string
	skip []fs.FileInfo
	note func(format string, args ...any)
}

// path keeps a file that is named "-" apart from standard input.
func (t tree) path(name string) string {
	if name = filepath.Join(t.root, name); name == stdinPath {
		return "./" + name
	}
	return name
}

func (t tree) Open(name string) (fs.File, error)     { return os.Open(t.path(name)) }
func (t tree) Stat(name string) (fs.FileInfo, error) { return os.Stat(t.path(name)) }

func (t tree) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(t.path(name))
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		info, _ := t.Stat(filepath.Join(name, entry.Name())) // A link that leads nowhere is none of them.
		return entry.Name() == "_SUCCESS" || entry.Name() == "_millrace" ||
			slices.ContainsFunc(t.skip, func(skip fs.FileInfo) bool { return os.SameFile(skip, info) })
	}), err
}

// walk returns every file below dir.
func (t tree) walk(dir string) (names []string, err error) {
	t.root = dir
	err = fs.WalkDir(t, ".", func(name string, entry fs.DirEntry, err error) error {
		switch info, statErr := t.Stat(name); {
		case err != nil || name == ".":
		case hidden(entry.Name()):
			if t.note("%s is left out; name it to have it read", t.path(name)); entry.IsDir() {
				return fs.SkipDir
			}
		case statErr == nil && info.Mode().IsRegular():
			names = append(names, t.path(name))
		case !entry.IsDir():
			t.note("%s is a link to a folder, or not a regular file, and is left out; name it to have it read", t.path(name))
		}
		return err
	})
	return names, err
}

// glob returns the files that match, and those below the folders that do.
func (t tree) glob(path string) (names []string, err error) {
	var pattern string
	// Braces are the shell's business: here they stand for themselves.
	t.root, pattern = doublestar.SplitPattern(strings.NewReplacer("{", `\{`, "}", `\}`).Replace(filepath.ToSlash(filepath.Clean(path))))
	options := []doublestar.GlobOption{doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden()}
	if strings.Contains(pattern, "**") {
		options = append(options, doublestar.WithNoFollow()) // Links can make a ring.
	}
	err = doublestar.GlobWalk(t, pattern, func(name string, entry fs.DirEntry) (err error) {
		found := []string{t.path(name)}
		if info, _ := t.Stat(name); info != nil && info.IsDir() {
			found, err = t.walk(t.path(name))
		} else if hidden(entry.Name()) && entry.Name()[0] != filepath.Base(pattern)[0] {
			return nil
		}
		names = append(names, found...)
		return err
	}, options...)
	if errors.Is(err, doublestar.ErrBadPattern) {
		err = refuse("%q is neither a file nor a valid pattern", path)
	} else if err == nil && len(names) == 0 {
		err = refuse("no file matches %s", path)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// hidden also knows the lock file of a document that is open in Office.
func hidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") }
