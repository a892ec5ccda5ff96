package streams

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrFenced means that someone else has appended since this owner last did.
	// The refused append may still have landed before theirs: drop what is held
	// in memory and read the log again.
	ErrFenced = errors.New("another owner has taken over")
	// ErrClosed means that the stream no longer takes messages on the subject.
	ErrClosed = errors.New("the stream no longer takes messages on this subject")
)

// Full reports whether a write was refused because the account, the server or the stream has no room.
func Full(err error) bool { return QuotaFull(err) || atMaxBytes(err) }

// QuotaFull is Full, but not for a stream's own limit: room in any stream would help.
func QuotaFull(err error) bool { return code(err) == codeAccountFull || code(err) == codeServerFull }

func atMaxBytes(err error) bool {
	return code(err) == codeStoreFailed && strings.Contains(err.Error(), "maximum bytes exceeded")
}

// GapError says that messages were removed before they were read.
type GapError struct {
	Stream      string
	First, Last uint64
}

func (e *GapError) Error() string {
	return fmt.Sprintf("sequences %d to %d of stream %s were removed before they were read", e.First, e.Last, e.Stream)
}

// LostError says that the server no longer has what it had acknowledged, as
// after a power cut without syncing, a restore, or a stream that was made again.
type LostError struct{ Stream, Detail string }

func (e *LostError) Error() string {
	return fmt.Sprintf("NATS has lost acknowledged writes of stream %s: %s", e.Stream, e.Detail)
}

// PartsMissing is the Detail of a DamageError for a message whose entry has lost its start.
const PartsMissing = "the earlier parts of its entry are missing"

// DamageError says that a stored message is damaged, or of a newer version.
type DamageError struct {
	Stream, Subject string
	Seq             uint64
	Detail          string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("message %d of stream %s (%s) cannot be used: %s", e.Seq, e.Stream, e.Subject, e.Detail)
}
