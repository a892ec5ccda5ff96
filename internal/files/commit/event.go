package commit

import (
	"encoding/json"
	"slices"
)

// maxResultBytes is the size that Millrace's own FileResults and committed
// events stay under, which leaves room below NATS's default message limit.
const maxResultBytes = 256 << 10

// Event is a message on a pipeline's "committed" subject: some or all of the
// final names of one commit, which exist by then. An event in the global window
// holds no time at all.
type Event struct {
	V int `json:"v"`
	Header
	// Part counts from 0. A large commit has several.
	Part  int `json:"part"`
	Parts int `json:"parts"`
	// Manifest is the key of the commit's manifest.
	Manifest string  `json:"manifest"`
	Files    []Entry `json:"files"`
}

// Events returns the commit's events, at least one, each of at most room bytes.
// If after is one of them, only those follow that announce the files after its own,
// whatever room there was for that one.
func (m *Manifest) Events(room int, after *Event) []Event {
	const headerBytes = 4 << 10
	var events []Event
	rest, first := m.Files, 0
	if after != nil && after.Commit == m.Commit && len(after.Files) > 0 {
		last := after.Files[len(after.Files)-1].Name
		rest, first = rest[slices.IndexFunc(rest, func(f Entry) bool { return f.Name == last })+1:], after.Part+1
	}
	add := func(files []Entry) {
		events = append(events, Event{V: Version, Header: m.Header, Part: first + len(events), Manifest: ManifestKey(m.Commit), Files: files})
	}
	start, size := 0, headerBytes
	for i, f := range rest {
		n := len(marshal(f)) + 1
		if size+n > min(room, maxResultBytes) && i > start {
			add(rest[start:i])
			start, size = i, headerBytes
		}
		size += n
	}
	add(append([]Entry{}, rest[start:]...))
	for i := range events {
		events[i].Parts = first + len(events)
	}
	return events
}

// Encode returns the event's message.
func (e Event) Encode() []byte { return marshal(e) }

// DecodeEvent reads a committed event. Its errors are *FormatError.
func DecodeEvent(data []byte) (Event, error) {
	const what = "committed event"
	var e Event
	if err := checkVersion(what, data, Version); err != nil {
		return e, err
	}
	if err := json.Unmarshal(data, &e); err != nil {
		return Event{}, damaged(what, err)
	}
	return e, nil
}
