package ingest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const stdinPath = "-"

// resolver turns a command's arguments into the names of files.
type resolver struct {
	skip  []fs.FileInfo
	note  func(format string, args ...any)
	names []string
}

// resolve keeps the order of paths, and sorts by name within a folder or a glob.
func resolve(paths, skip []string, note func(string, ...any)) ([]string, error) {
	r := resolver{note: note}
	for _, dir := range skip {
		if info, err := os.Stat(dir); err == nil {
			r.skip = append(r.skip, info)
		}
	}
	for _, path := range paths {
		if err := r.add(path); err != nil {
			return nil, err
		}
	}
	return r.names, nil
}

func (r *resolver) add(path string) error {
	if path == stdinPath {
		if slices.Contains(r.names, stdinPath) {
			return refuse("standard input (-) is given twice, and can be read only once")
		}
		r.names = append(r.names, path)
		return nil
	}
	before := len(r.names)
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		if err = r.walk(path); err == nil && len(r.names) == before {
			r.note("the folder %s holds no files to read", path)
		}
		return err
	case err == nil:
		r.names = append(r.names, path)
		return nil
	case strings.Contains(path, "://"):
		return refuse("input %s: inputs are local files; download it, or pipe it in with -", path)
	case !strings.ContainsAny(path, "*?["):
		return unusable(path, err)
	}
	root := filepath.VolumeName(path)
	parts := strings.Split(filepath.ToSlash(path[len(root):]), "/")
	if parts[0] == "" {
		root += string(filepath.Separator)
	}
	if err := r.glob(root, parts); err != nil {
		return err
	}
	if len(r.names) == before {
		return refuse("no file matches %s", path)
	}
	slices.Sort(r.names[before:])
	r.names = append(r.names[:before], slices.Compact(r.names[before:])...)
	return nil
}

// addFile keeps a file that is named "-" apart from standard input.
func (r *resolver) addFile(path string) {
	if path == stdinPath {
		path = "./" + path
	}
	r.names = append(r.names, path)
}

// walk adds every file below dir.
func (r *resolver) walk(dir string) error {
	return r.each(dir, func(path string, info fs.FileInfo, link bool) error {
		switch {
		case hidden(info.Name()):
			r.note("%s is left out; name it to have it read", path)
		case info.Mode().IsRegular():
			r.addFile(path)
		case info.IsDir() && !link:
			return r.walk(path)
		default:
			r.note("%s is a link to a folder, or not a regular file, and is left out; name it to have it read", path)
		}
		return nil
	})
}

// glob adds what matches the parts of a pattern below dir. Unlike filepath.Glob,
// it knows "**", leaves hidden files out as a shell does, and reports a folder
// that it cannot read.
func (r *resolver) glob(dir string, parts []string) error {
	info, err := os.Stat(filepath.Clean(dir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return unusable(dir, err)
	case len(parts) == 0 && info.IsDir():
		return r.walk(filepath.Clean(dir))
	case len(parts) == 0:
		r.addFile(dir)
		return nil
	case !info.IsDir():
		return nil
	case !strings.ContainsAny(parts[0], "*?["):
		return r.glob(filepath.Join(dir, parts[0]), parts[1:])
	case parts[0] == "**":
		if err := r.glob(dir, parts[1:]); err != nil {
			return err
		}
	}
	return r.each(filepath.Clean(dir), func(path string, info fs.FileInfo, link bool) error {
		matches, err := filepath.Match(parts[0], info.Name())
		switch {
		case err != nil:
			return refuse("%q is neither a file nor a valid pattern", parts[0])
		case !matches || hidden(info.Name()) && parts[0][0] != info.Name()[0]:
			return nil
		case parts[0] != "**":
			return r.glob(path, parts[1:])
		case link:
			return nil
		}
		return r.glob(path, parts)
	})
}

// each visits the entries of dir by name, with links followed, but for what
// Millrace itself keeps there.
func (r *resolver) each(dir string, visit func(path string, info fs.FileInfo, link bool) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return unusable(dir, err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil { // A link that leads nowhere matters only if it is chosen.
			if info, err = entry.Info(); err != nil {
				return unusable(path, err)
			}
		}
		ours := entry.Name() == "_SUCCESS" || entry.Name() == "_millrace"
		if ours || slices.ContainsFunc(r.skip, func(skip fs.FileInfo) bool { return os.SameFile(skip, info) }) {
			continue
		}
		if err := visit(path, info, entry.Type()&fs.ModeSymlink != 0); err != nil {
			return err
		}
	}
	return nil
}

// hidden also knows the lock file of a document that is open in Office.
func hidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") }

func unusable(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return refuse("input %s: %w", path, err)
}
