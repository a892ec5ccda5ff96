package target

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/objstore"
)

// firstTail is how much of a dead-letter file's end is read at first, and
// longestTail when its lines are long.
const (
	firstTail   = 16 << 10
	longestTail = 4 << 20
)

// RecentDeadLetters returns the last n dead letters of the files stage, the
// oldest first, or fewer if they are large. It makes one listing and reads the
// ends of at most n files, so unlike DeadLetters it checks no checksum.
func RecentDeadLetters(ctx context.Context, store objstore.Store, n int) (letters []deadletter.Letter, err error) {
	var last []objstore.Info
	for info, err := range store.List(ctx, commit.DeadLetterDir) {
		if err != nil {
			return nil, err
		}
		if isSettled(info.Key) {
			continue
		}
		at, _ := slices.BinarySearchFunc(last, info, func(a, b objstore.Info) int { return strings.Compare(b.Key, a.Key) })
		last = slices.Insert(last, at, info)
		last = last[:min(len(last), n)]
	}
	for _, file := range last {
		if len(letters) == n {
			break
		}
		earlier, err := lastLetters(ctx, store, file, n-len(letters))
		if err != nil {
			return letters, fmt.Errorf("read the dead letters in %s: %w", file.Key, err)
		}
		letters = append(earlier, letters...)
	}
	return letters, nil
}

func lastLetters(ctx context.Context, store objstore.Store, file objstore.Info, n int) ([]deadletter.Letter, error) {
	object, err := store.Open(ctx, file.Key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	var lines [][]byte
	for size, whole := int64(firstTail), false; len(lines) < n && !whole && size <= longestTail; size *= 16 {
		tail := make([]byte, min(size, file.Size))
		if _, err := io.ReadFull(io.NewSectionReader(object, file.Size-int64(len(tail)), size), tail); err != nil {
			return nil, err
		}
		if whole = size >= file.Size; !whole {
			_, tail, _ = bytes.Cut(tail, []byte{'\n'})
		}
		lines = slices.Collect(bytes.Lines(tail))
	}
	lines = lines[max(len(lines)-n, 0):]
	letters := make([]deadletter.Letter, len(lines))
	for i, line := range lines {
		if err := json.Unmarshal(line, &letters[i]); err != nil {
			return nil, err
		}
	}
	return letters, nil
}
