package record

import "encoding/binary"

// duplicatesHeader carries the verdicts of --dedupe from the reader of a message to the program
// that splits it. No client can send it, since a colon ends a header's name.
const duplicatesHeader = ":duplicates"

// Duplicates names some of a message's records, in order.
type Duplicates []byte

// Add names one more record, which follows the others.
func (d Duplicates) Add(r *Record) Duplicates {
	return binary.AppendUvarint(binary.AppendUvarint(d, uint64(r.Index)), uint64(r.Element))
}

// Take reports whether r is the first that d names, and then removes it.
func (d *Duplicates) Take(r *Record) bool {
	index, n := binary.Uvarint(*d)
	if n <= 0 || index != uint64(r.Index) {
		return false
	}
	element, m := binary.Uvarint((*d)[n:])
	if m <= 0 || element != uint64(r.Element) {
		return false
	}
	*d = (*d)[n+m:]
	return true
}

// MarkDuplicates notes which of the message's records are duplicates.
func (m *Message) MarkDuplicates(d Duplicates) {
	if m.Header == nil {
		m.Header = map[string][]string{}
	}
	m.Header[duplicatesHeader] = []string{string(d)}
}

// Duplicates returns what MarkDuplicates has noted, and the message as it was before.
func (m *Message) Duplicates() (Duplicates, *Message) {
	noted := m.Header[duplicatesHeader]
	if len(noted) == 0 {
		return nil, m
	}
	plain := m.Without(duplicatesHeader)
	if len(plain.Header) == 0 {
		plain.Header = nil
	}
	return Duplicates(noted[0]), plain
}
