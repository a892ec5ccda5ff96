package oracle

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// listing is what a manifest and a "committed" event have in common.
type listing struct {
	Commit      int
	Part, Parts int
	Files       []entry
	DeadLetters []entry `json:"dead_letters"`
}

type entry struct {
	Name, SHA256  string
	Size, Records int
}

// CheckFiles checks a finished target of JSON Lines, plain or gzip. Each event is
// in one file or dead letter, with its own bytes. A folder region=R holds only
// that region, and a file of a window (0 for none) only its times. The manifests
// name exactly these files, and no temp object remains.
func (l *Ledger) CheckFiles(b Bucket, window time.Duration) error {
	c := l.census()
	windowStart := regexp.MustCompile(`\d{8}T\d{6}Z`)
	err := c.readTarget(b, func(key string, lines []byte) {
		start, _ := time.Parse("20060102T150405Z", windowStart.FindString(key))
		for line := range bytes.Lines(lines) {
			id, ok := c.tick(line, key)
			if !ok {
				continue
			}
			e := l.Event(id)
			at, _ := time.Parse(time.RFC3339Nano, e.Time)
			switch {
			case l.Bad(id) || !bytes.Equal(line, append(l.Line(id), '\n')):
				c.addf("%s holds event %d as %.100q", key, id, line)
			case strings.Contains(key, "region=") && !strings.Contains(key, "region="+e.Region+"/"):
				c.addf("%s holds event %d, of region %s", key, id, e.Region)
			case window > 0 && (at.Before(start) || !at.Before(start.Add(window))):
				c.addf("%s holds event %d, of %s", key, id, e.Time)
			}
		}
	})
	if err != nil {
		return err
	}
	c.lost(always)
	return c.err()
}

// readTarget counts a finished target's dead letters, hands on the lines of each
// data file, and holds all against the manifests.
func (c *census) readTarget(b Bucket, data func(key string, lines []byte)) error {
	versions, err := b.List()
	if err != nil {
		return err
	}
	manifests, err := readManifests(b, versions)
	if err != nil {
		return err
	}
	listed := map[string]entry{}
	for _, m := range manifests {
		for _, e := range slices.Concat(m.Files, m.DeadLetters) {
			if _, again := listed[e.Name]; again {
				c.addf("%s is committed twice", e.Name)
			} else if _, stands := versions[e.Name]; !stands {
				c.addf("%s is in the manifest of commit %d, but not in the target", e.Name, m.Commit)
			}
			listed[e.Name] = e
		}
	}
	if _, stands := versions[success]; !stands {
		c.addf("there is no %s", success)
	}
	for _, key := range sortedKeys(versions) {
		if strings.HasPrefix(key, tempDir) {
			c.addf("temp object %s remains", key)
		}
		if !final(key) || strings.HasPrefix(key, manifestDir) || path.Base(key) == success {
			continue
		}
		stored, lines, err := readLines(b, key)
		if err != nil {
			return fmt.Errorf("reading %s: %w", key, err)
		}
		is := entry{key, fmt.Sprintf("%x", sha256.Sum256(stored)), len(stored), bytes.Count(lines, []byte("\n"))}
		if listed[key] != is {
			c.addf("the target has %+v, and the manifests %+v", is, listed[key])
		}
		if strings.HasPrefix(key, deadLetterDir) {
			c.deadLetters(lines, key)
		} else {
			data(key, lines)
		}
	}
	return nil
}

func readLines(b Bucket, key string) (stored, lines []byte, err error) {
	if stored, err = b.Read(key); err != nil || !strings.HasSuffix(key, ".gz") {
		return stored, stored, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(stored))
	if err == nil {
		lines, err = io.ReadAll(unzipped)
	}
	return stored, lines, err
}

func readManifests(b Bucket, versions map[string]string) ([]listing, error) {
	var manifests []listing
	for _, key := range sortedKeys(versions) {
		if !strings.HasPrefix(key, manifestDir) {
			continue
		}
		var m listing
		data, err := b.Read(key)
		if err == nil {
			err = json.Unmarshal(data, &m)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", key, err)
		}
		if m.Commit != len(manifests) {
			return nil, fmt.Errorf("%s is commit %d, where commit %d is due", key, m.Commit, len(manifests))
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}

// CheckAnnounced checks that the messages on a pipeline's "committed" subject
// name each commit's files once, and in the order of the commits.
func CheckAnnounced(b Bucket, messages [][]byte) error {
	versions, err := b.List()
	if err != nil {
		return err
	}
	manifests, err := readManifests(b, versions)
	if err != nil {
		return err
	}
	for _, m := range manifests {
		var files []entry
		for part, parts := 0, 1; part < parts; part++ {
			if len(messages) == 0 {
				return fmt.Errorf("part %d of commit %d was not announced", part, m.Commit)
			}
			var event listing
			if err := json.Unmarshal(messages[0], &event); err != nil || event.Commit != m.Commit || event.Part != part {
				return fmt.Errorf("%.200s was announced where part %d of commit %d is due", messages[0], part, m.Commit)
			}
			files, parts, messages = append(files, event.Files...), event.Parts, messages[1:]
		}
		if !slices.Equal(files, m.Files) {
			return fmt.Errorf("commit %d was announced with %v, and its manifest has %v", m.Commit, files, m.Files)
		}
	}
	if len(messages) > 0 {
		return fmt.Errorf("%.200s was announced after the last commit", messages[0])
	}
	return nil
}

func sortedKeys[V any](all ...map[string]V) []string {
	var keys []string
	for _, m := range all {
		keys = slices.AppendSeq(keys, maps.Keys(m))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
