package record

import (
	"crypto/sha256"
	"encoding/hex"
)

// Mark identifies one stored message. A stream that was restored still has it
// at its sequence, and a namesake has another.
type Mark struct {
	Seq uint64 `json:"seq"`
	// Time is when it was stored, in Unix nanoseconds.
	Time int64 `json:"time"`
	// Hash is the first half of the SHA-256 of its subject, a newline and its data.
	Hash string `json:"hash"`
}

// Mark returns the mark of a message as its stream holds it.
func (m *Message) Mark() Mark {
	sum := sha256.New()
	sum.Write([]byte(m.Subject + "\n"))
	sum.Write(m.Data)
	return Mark{m.Seq, m.Time.UnixNano(), hex.EncodeToString(sum.Sum(nil)[:sha256.Size/2])}
}
