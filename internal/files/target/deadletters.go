package target

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/objstore"
)

// DeadLetters yields the dead letters of the files stage in source order, each once.
// Those that are not committed yet are among them, since a dead-letter file gets its
// name only when its attempt has won. A committed file that is missing or has
// changed is an error, after which nothing more is yielded.
func DeadLetters(ctx context.Context, store objstore.Store) iter.Seq2[deadletter.Letter, error] {
	return func(yield func(deadletter.Letter, error) bool) {
		files, err := deadLetterFiles(ctx, store)
		if err != nil {
			yield(deadletter.Letter{}, err)
			return
		}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			more, err := readDeadLetters(ctx, store, name, files[name], yield)
			if err != nil {
				yield(deadletter.Letter{}, fmt.Errorf("read the dead letters in %s: %w", name, err))
			}
			if !more {
				return
			}
		}
	}
}

// deadLetterFiles returns each file's manifest entry, or nil if it has none yet.
func deadLetterFiles(ctx context.Context, store objstore.Store) (map[string]*commit.Entry, error) {
	keys, err := listKeys(ctx, store, commit.DeadLetterDir)
	if err != nil {
		return nil, err
	}
	files := make(map[string]*commit.Entry, len(keys))
	for _, key := range keys {
		files[key] = nil
	}
	for m, err := range Manifests(ctx, store) {
		if err != nil {
			return nil, err
		}
		for _, entry := range m.DeadLetters {
			files[entry.Name] = &entry
		}
	}
	return files, nil
}

func readDeadLetters(ctx context.Context, store objstore.Store, name string, entry *commit.Entry, yield func(deadletter.Letter, error) bool) (more bool, err error) {
	object, err := store.Open(ctx, name)
	if err != nil {
		return false, err
	}
	defer object.Close()
	hash := sha256.New()
	lines := bufio.NewReader(io.TeeReader(object, hash))
	var size int64
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		if len(line) == 0 {
			break
		}
		size += int64(len(line))
		var letter deadletter.Letter
		if err := json.Unmarshal(line, &letter); err != nil {
			return false, fmt.Errorf("line %d: %w", number, err)
		}
		if !yield(letter, nil) {
			return false, nil
		}
	}
	if entry != nil {
		if change := difference(*entry, size, hash.Sum(nil)); change != "" {
			return false, fmt.Errorf("the file has changed: %s", change)
		}
	}
	return true, nil
}
