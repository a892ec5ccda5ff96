package oracle

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

const (
	privateDir    = "_millrace/"
	manifestDir   = privateDir + "manifests/"
	deadLetterDir = privateDir + "dead-letters/"
	tempDir       = privateDir + "temp/"
	success       = "_SUCCESS"
)

// Bucket is a target as its readers see it.
type Bucket interface {
	// List returns every key, relative to the target, with a text that changes
	// whenever the object is written, such as its ETag and time. An unfinished
	// upload is listed under its key with "_millrace/temp/" in front.
	List() (map[string]string, error)
	Read(key string) ([]byte, error)
}

// Dir is a target in a directory.
type Dir string

// List implements Bucket.
func (d Dir) List() (map[string]string, error) {
	versions := map[string]string{}
	err := fs.WalkDir(os.DirFS(string(d)), ".", func(key string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				versions[key] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // a running pipeline has removed it meanwhile
		}
		return err
	})
	return versions, err
}

// Read implements Bucket.
func (d Dir) Read(key string) ([]byte, error) {
	return os.ReadFile(filepath.Join(string(d), filepath.FromSlash(key)))
}

// final reports whether a key is one that must never change once it is there.
func final(key string) bool {
	if strings.HasPrefix(key, "metadata/") {
		return false // a table's hint moves, and what no snapshot needs is swept
	}
	return !strings.HasPrefix(key, privateDir) || strings.HasPrefix(key, manifestDir) || strings.HasPrefix(key, deadLetterDir)
}

// Witness checks that no file under a final name, and no manifest, ever changes
// or goes away. The zero value is ready, and safe for concurrent use.
type Witness struct {
	mu    sync.Mutex
	files map[string]sighting
	named map[string]bool // the dead-letter files that a manifest names
	found findings
}

var deadLetterFile = regexp.MustCompile(`_millrace/dead-letters/[^"]+`)

type sighting struct {
	version string
	sum     [sha256.Size]byte
}

// Look holds the bucket against all earlier looks. Call it often while faults
// go on. It fails only if it could not look; Err has the verdict.
func (w *Witness) Look(b Bucket) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	versions, err := b.List()
	if err != nil {
		return err
	}
	if w.files == nil {
		w.files, w.named = map[string]sighting{}, map[string]bool{}
	}
	for key := range w.files {
		if _, stands := versions[key]; !stands {
			// A dead-letter file stands before its commit, and a takeover drops those that have none.
			if !deadLetterFile.MatchString(key) || w.named[key] {
				w.found.addf("committed file %s has gone", key)
			}
			delete(w.files, key)
		}
	}
	for key, version := range versions {
		before, known := w.files[key]
		if !final(key) || known && before.version == version {
			continue
		}
		data, err := b.Read(key)
		if err != nil {
			return err
		}
		if strings.HasSuffix(key, ".manifest") {
			for _, name := range deadLetterFile.FindAll(data, -1) {
				w.named[string(name)] = true
			}
		}
		w.files[key] = sighting{version, sha256.Sum256(data)}
		if known && before.sum != w.files[key].sum {
			w.found.addf("committed file %s has changed", key)
		}
	}
	return nil
}

// Err returns the changes that any look has found.
func (w *Witness) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.found.err()
}

// Same checks that two targets have the same data files, by name and by bytes.
func Same(got, want Bucket) error {
	var sides [2]Witness
	if err := errors.Join(sides[0].Look(got), sides[1].Look(want)); err != nil {
		return err
	}
	var found findings
	for _, key := range sortedKeys(sides[0].files, sides[1].files) {
		g, inGot := sides[0].files[key]
		switch w, inWant := sides[1].files[key]; {
		case strings.HasPrefix(key, privateDir):
		case !inGot:
			found.addf("%s is missing", key)
		case !inWant:
			found.addf("%s is one file too many", key)
		case g.sum != w.sum:
			found.addf("%s has other bytes", key)
		}
	}
	return found.err()
}
