package target

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/objstore"
)

// DeadLetters yields the dead letters of the files stage in source order, each once, with
// its ID and with how a commit has settled it. Those that are not committed yet are among
// them, since a dead-letter file gets its name only when its attempt has won. A committed
// file that is missing or has changed is an error, after which nothing more is yielded.
func DeadLetters(ctx context.Context, store objstore.Store) iter.Seq2[deadletter.Letter, error] {
	return deadLetters(ctx, store, false)
}

// CheckedDeadLetters is DeadLetters, but reads each file twice so as to yield nothing of
// one that has changed. A changed letter has another ID, and could be settled again.
func CheckedDeadLetters(ctx context.Context, store objstore.Store) iter.Seq2[deadletter.Letter, error] {
	return deadLetters(ctx, store, true)
}

func deadLetters(ctx context.Context, store objstore.Store, checked bool) iter.Seq2[deadletter.Letter, error] {
	return func(yield func(deadletter.Letter, error) bool) {
		files, err := deadLetterFiles(ctx, store)
		if err != nil {
			yield(deadletter.Letter{}, err)
			return
		}
		var outcomes deadletter.Outcomes
		read := func(name string) error {
			if isSettled(name) && files[name] == nil {
				return nil // until it is committed, a loss of NATS takes its records along
			} else if isSettled(name) {
				return readLines(ctx, store, name, files[name], func(line []byte) error {
					s, err := deadletter.DecodeSettlement(line)
					outcomes.Add(s)
					return err
				})
			}
			if checked && files[name] != nil {
				if err := readLines(ctx, store, name, files[name], func([]byte) error { return nil }); err != nil {
					return err
				}
			}
			ids := deadletter.Identifier{Origin: name}
			return readLines(ctx, store, name, files[name], func(line []byte) error {
				var letter deadletter.Letter
				if err := letter.UnmarshalJSON(line); err != nil {
					return err
				}
				ids.Identify(&letter)
				if letter.Settled = outcomes.Of(letter.ID); !yield(letter, nil) {
					return errStopped
				}
				return nil
			})
		}
		names := slices.Sorted(maps.Keys(files))
		settled := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isSettled(name) })
		for _, name := range append(settled, slices.DeleteFunc(names, isSettled)...) {
			if err := read(name); errors.Is(err, errStopped) {
				return
			} else if err != nil {
				yield(deadletter.Letter{}, fmt.Errorf("read the dead letters in %s: %w", name, err))
				return
			}
		}
	}
}

// errStopped ends a read that its caller has had enough of.
var errStopped = errors.New("stopped")

func isSettled(name string) bool { return strings.HasSuffix(name, commit.SettledSuffix) }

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
		if m.Takeover != nil {
			maps.DeleteFunc(files, func(name string, _ *commit.Entry) bool { return m.Takeover.Voids(name) })
		}
	}
	return files, nil
}

// readLines visits a file's lines, and then holds the file against its entry, if it has one.
func readLines(ctx context.Context, store objstore.Store, name string, entry *commit.Entry, visit func(line []byte) error) error {
	object, err := store.Open(ctx, name)
	if err != nil {
		return err
	}
	defer object.Close()
	hash := sha256.New()
	lines := bufio.NewReader(io.TeeReader(object, hash))
	var size int64
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(line) == 0 {
			break
		}
		size += int64(len(line))
		if err := visit(line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if entry != nil {
		if change := difference(*entry, size, hash.Sum(nil)); change != "" {
			return fmt.Errorf("the file has changed: %s", change)
		}
	}
	return nil
}
