package streams

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/millrace/millrace/internal/versioned"
	"time"
)

const (
	entryHeader  = "Millrace-Entry"
	entryVersion = 1
	// upgradedVersion is the same frame, in a log that builds of version 1 must not claim.
	upgradedVersion = 2

	kindClaim    = "claim"
	kindData     = "data"
	kindSnapshot = "snapshot"
)

// Position is a place in a source: a message, and a record within its pack.
// A log's owner gives it its meaning.
type Position struct {
	Seq   uint64 `json:"seq"`
	Index int    `json:"index,omitempty"`
}

// Compare orders positions as cmp.Compare does.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Seq, q.Seq), cmp.Compare(p.Index, q.Index))
}

// Entry is one complete append to a Log.
type Entry struct {
	Subject  string
	Seq      uint64 // of its last message
	Position Position
	Snapshot bool // it stands for everything before it
	Data     []byte
	Time     time.Time // when the server stored its last message
}

// frame is the header of each message of a log. The last message alone tells a
// new owner all that it needs to claim the log and to start its replay.
type frame struct {
	V        int      `json:"v"`
	Owner    string   `json:"owner"`
	Counter  uint64   `json:"counter"`
	Kind     string   `json:"kind"`
	Part     int      `json:"part"`
	Parts    int      `json:"parts"`
	Position Position `json:"position"` // of the last complete entry
	Base     uint64   `json:"base"`     // where a replay starts; 0 is this message
	Prev     uint64   `json:"prev"`     // the log's message before this one
	CRC      uint32   `json:"crc"`
}

func (f *frame) checksum(data []byte) uint32 {
	fields := fmt.Append(nil, f.Counter, f.Part, f.Parts, f.Position.Seq, f.Position.Index, f.Base, f.Prev, f.Kind)
	return crc32.Update(crc32.ChecksumIEEE(fields), crc32.IEEETable, data)
}

func (f frame) message(data []byte) (Message, error) {
	f.V, f.CRC = max(f.V, entryVersion), f.checksum(data)
	header, err := json.Marshal(f)
	return Message{Header: map[string][]string{entryHeader: {string(header)}}, Data: data}, err
}

func readFrame(stream string, m *Message) (frame, error) {
	var f frame
	var detail string
	switch err := versioned.Unmarshal([]byte(m.Get(entryHeader)), &f, &f.V, upgradedVersion); {
	case versioned.IsNewer(err):
		detail = err.Error()
	case err != nil || f.Part < 0 || f.Part >= f.Parts:
		detail = "it has no valid " + entryHeader + " header"
	case f.CRC != f.checksum(m.Data):
		detail = "its checksum does not match"
	default:
		f.Base = cmp.Or(f.Base, m.Seq)
		return f, nil
	}
	return f, &DamageError{stream, m.Subject, m.Seq, detail}
}

// Assembler turns the messages of any number of logs, in stream order, back
// into entries. Start each log's messages at the start of an entry.
type Assembler struct {
	stream     string
	unfinished map[string]*partial
}

type partial struct {
	last frame
	data []byte
}

// Assembler returns an assembler for logs of this stream.
func (s *Stream) Assembler() *Assembler { return &Assembler{s.name, map[string]*partial{}} }

// Add takes a message, and returns the entry that it completes, if any.
// A claim is no entry, and voids an unfinished one.
func (a *Assembler) Add(m *Message) (e Entry, complete bool, err error) {
	f, err := readFrame(a.stream, m)
	if err != nil {
		return Entry{}, false, err
	}
	return a.add(m, f)
}

func (a *Assembler) add(m *Message, f frame) (Entry, bool, error) {
	p, data := a.unfinished[m.Subject], m.Data
	delete(a.unfinished, m.Subject)
	if f.Part > 0 {
		if p == nil || p.last.Counter != f.Counter || p.last.Part != f.Part-1 {
			return Entry{}, false, &DamageError{a.stream, m.Subject, m.Seq, PartsMissing}
		}
		data = append(p.data, data...)
	}
	if f.Part < f.Parts-1 {
		a.unfinished[m.Subject] = &partial{f, data}
		return Entry{}, false, nil
	}
	return Entry{m.Subject, m.Seq, f.Position, f.Kind == kindSnapshot, data, m.Time}, f.Kind != kindClaim, nil
}

// Unfinished reports whether the log on the subject is in the middle of an
// entry, where a reader could not resume.
func (a *Assembler) Unfinished(subject string) bool { return a.unfinished[subject] != nil }
