package ingest

import (
	"bytes"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

// queued is how many messages may wait between reading and publishing.
const queued = 2

// spanBytes is the size of a pack that is left in its file. Each costs a synced append, however little that holds.
const spanBytes = 2 << 20

// message is one append: it takes the input from one position to the next.
type message struct {
	header   map[string][]string
	data     []byte
	group    int
	first    int64 // the index in the input of its first record
	from, to position
}

// packer fills packs with records, in the order given and as full as they go,
// so that from any pack's start the same packs follow.
type packer struct {
	send  func(message)
	room  int
	at    position // before the pack being filled
	group int
	count int64 // records in that pack
	first int64 // the index of the first of them

	inPlace bool
	offset  int64 // at which the pack stands in the file as it is, if it is to stay there, or else -1

	// One pack is being filled and one published, and the rest are queued.
	packs      [queued + 2]record.Pack
	compressed [queued + 2][]byte
	turn       int
}

// newPacker returns a packer whose packs are like template and, with their
// headers, no larger than size, unless one record is.
func newPacker(template record.Pack, size int, at position, send func(message)) *packer {
	const later = 256 // the position, and the line numbers that Pack.Size leaves out
	p := &packer{send: send, at: at, room: size - headerSize(template.Header()) - later}
	for i := range p.packs {
		p.packs[i] = template
	}
	return p
}

func headerSize(header map[string][]string) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}

func (p *packer) add(rec input.Record) { p.addTo(0, p.at.count()+p.count, rec) }

// addTo adds the record that has the given index in the input to a key group.
func (p *packer) addTo(group int, index int64, rec input.Record) {
	if rec.Rejected != "" || group != p.group || p.packs[p.turn].Full(p.roomWith(rec)-len(rec.Data)) {
		p.flush()
	}
	if p.count == 0 {
		p.group, p.first, p.offset = group, index, -1
		if p.inPlace && rec.End > 0 {
			p.offset = rec.End - int64(len(rec.Data)) - 1
		}
	}
	if rec.Rejected != "" {
		p.emit(record.RejectedHeader(p.packs[0].Input, rec.Line, rec.Rejected), bytes.Clone(rec.Data), p.at.advance(1))
		return
	}
	p.put(rec, 1)
}

func (p *packer) put(lines input.Record, n int) {
	if !p.adjoins(lines) {
		p.offset = -1
	}
	p.packs[p.turn].AddLines(lines.Data, lines.Line, n)
	p.count += int64(n)
}

// adjoins reports whether the pack would stand in the file as it is, with a record added.
func (p *packer) adjoins(rec input.Record) bool {
	return p.offset >= 0 && rec.End == p.offset+int64(len(p.packs[p.turn].Bytes())+len(rec.Data))+1
}

func (p *packer) roomWith(rec input.Record) int {
	if p.adjoins(rec) {
		return spanBytes
	}
	return p.room
}

// fill adds lines in bulk to a pack that has begun. It leaves the last of the room to add, so that
// the packs are those that add alone would make.
func (p *packer) fill(r *input.Reader) {
	const lineNumbers = 64
	pack, room := &p.packs[p.turn], p.room
	if p.offset >= 0 && r.Offset() == p.offset+int64(len(pack.Bytes())) {
		room = spanBytes
	}
	if p.count > 0 && pack.Size()-len(pack.Bytes()) < lineNumbers {
		if lines, n := r.NextLines(room - pack.Size() - lineNumbers); n > 0 {
			p.put(lines, n)
		}
	}
}

func (p *packer) flush() {
	if p.count == 0 {
		return
	}
	pack := &p.packs[p.turn]
	m := streams.Message{Header: pack.Header(), Data: pack.Bytes()}
	if p.offset >= 0 {
		source.Refer(&m, p.offset, pack.Len())
	} else {
		// Here, so that it overlaps the wait for the last pack's ack.
		p.compressed[p.turn] = source.Compress(&m, p.compressed[p.turn])
		p.turn = (p.turn + 1) % len(p.packs)
	}
	p.emit(m.Header, m.Data, p.at.advance(p.count))
	p.count = 0
	p.packs[p.turn].Reset()
}

// end sends the marker that says that the input is whole.
func (p *packer) end() {
	p.group = 0
	p.emit(record.EndHeader(p.packs[0].Input), nil, position{records: p.at.records, end: true})
}

func (p *packer) emit(header map[string][]string, data []byte, to position) {
	p.send(message{header: header, data: data, group: p.group, first: p.first, from: p.at.settled(), to: to})
	p.at = to
}
