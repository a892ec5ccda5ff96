package table

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
)

// windowLayout is how a file's name spells the start of its window.
const windowLayout = "20060102T150405Z"

var windowInName = regexp.MustCompile(`\d{8}T\d{6}Z`)

// file is a data file of Millrace's that is in the table.
type file struct {
	commit.Entry
	sequence  int64
	window    time.Time // the start of the latest that it holds; zero for none
	spec      int
	partition map[int]any // as iceberg-go gives it
	place     string      // spec and partition, to compare
}

// survey is what upkeep needs of one manifest. A manifest never changes, so it is read once.
type survey struct {
	files  []*file   // the small ones, and those that were past Retain
	oldest time.Time // the earliest window among the others
}

// ours returns the key of a data file that Millrace wrote.
func (m *metadata) ours(f iceberg.DataFile) (key string, ours bool) {
	key, inside := m.key(f.FilePath())
	return key, inside && strings.HasSuffix(key, naming.TableSuffix)
}

// windowOf takes the latest time in a name, so that one in a prefix removes nothing early.
func windowOf(key string) (start time.Time) {
	for _, text := range windowInName.FindAllString(path.Base(key), -1) {
		if t, err := time.Parse(windowLayout, text); err == nil && t.After(start) {
			start = t
		}
	}
	return start
}

// past reports whether a window that starts then has been over for longer than Retain.
func (p *pass) past(m *metadata, start time.Time) bool {
	longest := time.Duration(m.number(windowProperty)) * time.Millisecond
	return p.Retain > 0 && !start.IsZero() && start.Add(longest).Before(p.now.Add(-p.Retain))
}

func (p *pass) small(f *file) bool { return f.Size < p.FileSize/4*3 }

// view is the files that upkeep may work on, in one snapshot.
type view struct {
	files []*file
	in    map[string]string // the manifest of each, by name
	// deletes is the greatest sequence number of another engine's delete files. They
	// may apply to any file up to it, whose rewrite would bring the rows back.
	deletes int64
}

// look reads the manifests of the head that have not been read. Only upkeep calls it.
func (p *pass) look(ctx context.Context, m *metadata) (*view, error) {
	manifests, err := p.readList(ctx, m, m.snapshot(m.currentID()))
	if err != nil {
		return nil, err
	}
	v, seen := &view{in: map[string]string{}}, map[string]*survey{}
	var unread []iceberg.ManifestFile
	for _, manifest := range manifests {
		s := p.seen[manifest.FilePath()]
		switch {
		case manifest.ManifestContent() != iceberg.ManifestContentData:
			if manifest.HasAddedFiles() || manifest.HasExistingFiles() {
				v.deletes = max(v.deletes, manifest.SequenceNum())
			}
			continue
		case s == nil || p.past(m, s.oldest):
			s, unread = &survey{}, append(unread, manifest)
		}
		seen[manifest.FilePath()] = s
	}
	err = p.walk(ctx, m, unread, func(manifest iceberg.ManifestFile, entry iceberg.ManifestEntry) {
		data, s := entry.DataFile(), seen[manifest.FilePath()]
		key, ours := m.ours(data)
		if !ours {
			return
		}
		f := &file{
			Entry: commit.Entry{Name: key, Size: data.FileSizeBytes(), Records: data.Count()}, sequence: entry.SequenceNum(),
			window: windowOf(key), spec: int(manifest.PartitionSpecID()), partition: data.Partition(),
		}
		if f.place = fmt.Sprintf("%d %#v", f.spec, f.partition); p.small(f) || p.past(m, f.window) {
			s.files = append(s.files, f)
		} else if !f.window.IsZero() && (s.oldest.IsZero() || f.window.Before(s.oldest)) {
			s.oldest = f.window
		}
	})
	if err != nil {
		return nil, err
	}
	p.seen = seen
	for manifest, s := range seen {
		for _, f := range s.files {
			v.files, v.in[f.Name] = append(v.files, f), manifest
		}
	}
	return v, nil
}
