package deadletter

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// idBytes makes it unlikely that any two of a billion letters have one ID.
const idBytes = 10

// An Identifier gives letters their IDs as they are read, in their stored order. Start one
// at the start of a file or of a log's entry. The zero value is ready.
//
// An ID is a hash of the record and its place, so it is the same wherever the letter is
// stored, and needs nothing that an older letter lacks. The hash must never change.
type Identifier struct {
	// Origin tells letters apart that have no place in the source, such as another program's.
	Origin string

	count, repeats int
	last           string
}

// Identify sets the next letter's ID.
func (i *Identifier) Identify(l *Letter) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%s\n%d\n%d\n%d\n%d.%d\n%s\n", l.Stage, l.Seq, l.Index, l.Element, l.Time.Unix(), l.Time.Nanosecond(), l.Replays)
	if i.count++; l.Seq == 0 && i.Origin != "" {
		fmt.Fprintf(hash, "%s:%d\n", i.Origin, i.count)
	}
	hash.Write(l.Data)
	l.ID = hex.EncodeToString(hash.Sum(nil)[:idBytes])
	if l.ID != i.last {
		i.last, i.repeats = l.ID, 1
		return
	}
	// One call of a handler gave several reasons.
	i.repeats++
	l.ID += "-" + strconv.Itoa(i.repeats)
}

// RecordOf returns what the IDs of one record's letters have in common.
func RecordOf(id string) string {
	first, _, _ := strings.Cut(id, "-")
	return first
}
