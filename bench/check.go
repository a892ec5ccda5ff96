package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/minio/minio-go/v7"
	"github.com/parquet-go/parquet-go"
)

// A dataFile is a file of a directory or a bucket, read without Millrace's code.
type dataFile struct {
	name string // relative to the target
	size int64
	open func() (readable, error)
}

type readable interface {
	io.ReadCloser
	io.ReaderAt
}

// dataFiles lists a target, without the names that query engines pass over.
func (t *trial) dataFiles(to string) (files []dataFile) {
	if prefix, ok := strings.CutPrefix(to, bucketURL); ok {
		client := t.job.bucket.Client
		for o := range client.ListObjectsIter(t.ctx, bucketName, minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
			t.must(o.Err)
			files = append(files, dataFile{o.Key[len(prefix)+1:], o.Size, func() (readable, error) {
				return client.GetObject(t.ctx, bucketName, o.Key, minio.GetObjectOptions{})
			}})
		}
	} else {
		t.must(filepath.Walk(to, func(name string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				files = append(files, dataFile{name[len(to)+1:], info.Size(), func() (readable, error) { return os.Open(name) }})
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil // as in a bucket, a missing folder is an empty one
			}
			return err
		}))
	}
	return slices.DeleteFunc(files, func(f dataFile) bool {
		return strings.HasPrefix(f.name, "metadata/") || f.name[0] == '_' || path.Base(f.name)[0] == '_'
	})
}

// checkFiles requires each event once, in its destination, and returns the files' MiB.
func (t *trial) checkFiles(to string, w workload) (size float64) {
	files, seen := t.dataFiles(to), make([]atomic.Bool, w.events)
	t.inParallel(len(files), func(i int) error {
		f := files[i]
		destination, err := strconv.Atoi(strings.TrimPrefix(path.Dir(f.name), "type=t"))
		if err != nil {
			return fmt.Errorf("%s is in no destination", f.name)
		}
		err = f.eachEvent(w, func(id int) error {
			if id < 0 || id >= w.events || seen[id].Swap(true) || w.destination(id) != destination {
				return fmt.Errorf("event %d is doubled, or does not belong there", id)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("checking %s: %w", f.name, err)
		}
		return nil
	})
	for id := range seen {
		if !seen[id].Load() && !w.filters(id) {
			t.must(fmt.Errorf("event %d is in no file of %s", id, to))
		}
	}
	for _, f := range files {
		size += float64(f.size) / mebibyte
	}
	return size
}

func (f dataFile) eachEvent(w workload, found func(id int) error) error {
	file, err := f.open()
	if err != nil {
		return err
	}
	defer file.Close()
	if strings.HasSuffix(f.name, ".parquet") {
		return eachRow(file, f.size, w, found)
	}
	text, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	lines, isCSV := bufio.NewScanner(text), strings.Contains(f.name, ".csv")
	if isCSV {
		lines.Scan() // the header
	}
	var want []byte
	for lines.Scan() {
		if w.shaped {
			id, err := w.checkShaped(lines.Bytes())
			if err = cmp.Or(err, found(id)); err != nil {
				return err
			}
			continue
		}
		first, _, _ := bytes.Cut(lines.Bytes(), []byte(","))
		id, err := strconv.Atoi(strings.Trim(string(first), `{"id:`))
		if err != nil {
			return err
		}
		// CSV in or out may spell a value anew, so there the key stands for the rest.
		var intact bool
		if isCSV || w.csv {
			want = appendKey(want[:0], w.key(id))
			intact = bytes.Contains(lines.Bytes(), want)
		} else {
			want = w.appendJSON(want[:0], id)
			intact = bytes.Equal(lines.Bytes(), want)
		}
		if !intact {
			return fmt.Errorf("event %d has become %s", id, lines.Bytes())
		}
		if err := found(id); err != nil {
			return err
		}
	}
	return lines.Err()
}

func eachRow(file io.ReaderAt, size int64, w workload, found func(id int) error) error {
	rows, err := parquet.Read[struct {
		ID   int64  `parquet:"id,optional"`
		User string `parquet:"user,optional"`
	}](file, size)
	for _, row := range rows {
		if err == nil && row.User != string(appendKey(nil, w.key(int(row.ID)))) {
			err = fmt.Errorf("event %d has the user %q", row.ID, row.User)
		}
		if err == nil {
			err = found(int(row.ID))
		}
	}
	return err
}

// checkState requires every key's exact count and sum, in the lines of `millrace state`.
func (t *trial) checkState(lines []byte, w workload) {
	type totals struct{ count, cents int64 }
	want := make([]totals, w.keys)
	for i := range w.events {
		want[w.key(i)].count++
		want[w.key(i)].cents += cents(i)
	}
	for line := range bytes.Lines(lines) {
		var entry struct {
			Key   string
			State struct {
				Count int64
				Sum   json.Number `json:"sum(amount)"`
			}
		}
		err := json.Unmarshal(line, &entry)
		key, keyErr := strconv.Atoi(strings.TrimPrefix(entry.Key, keyPrefix))
		sum, isNumber := new(big.Rat).SetString(entry.State.Sum.String())
		t.require(errors.Join(err, keyErr) == nil && isNumber && key >= 0 && key < w.keys, "this is no key's state: %s", line)
		t.require(entry.State.Count == want[key].count && sum.Cmp(big.NewRat(want[key].cents, 100)) == 0,
			"the state should be %+v, but is %s", want[key], line)
		want[key] = totals{}
	}
	missing := slices.IndexFunc(want, func(left totals) bool { return left.count > 0 })
	t.require(missing < 0, "key %d has no state", missing)
}
