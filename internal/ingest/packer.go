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
	offset  int64 // at which the pack stands in the file as it is, or -1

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
	if rec.Rejected != "" || group != p.group || p.packs[p.turn].Full(p.room-len(rec.Data)) {
		p.flush()
	}
	if p.count == 0 {
		p.group, p.first, p.offset = group, index, rec.End-int64(len(rec.Data))-1
	}
	pack := &p.packs[p.turn]
	if rec.Rejected != "" {
		p.emit(record.RejectedHeader(pack.Input, rec.Line, rec.Rejected), bytes.Clone(rec.Data), p.at.advance(1))
		return
	}
	if pack.Add(rec.Data, rec.Line); rec.End == 0 || p.offset < 0 || rec.End != p.offset+int64(len(pack.Bytes())) {
		p.offset = -1
	}
	p.count++
}

func (p *packer) flush() {
	if p.count == 0 {
		return
	}
	pack := &p.packs[p.turn]
	m := streams.Message{Header: pack.Header(), Data: pack.Bytes()}
	if p.inPlace && p.offset >= 0 {
		source.Refer(&m, p.offset, pack.Len())
	} else {
		// Here, so that it overlaps the wait for the last pack's ack.
		p.compressed[p.turn] = source.Compress(&m, p.compressed[p.turn])
	}
	p.emit(m.Header, m.Data, p.at.advance(p.count))
	p.turn, p.count = (p.turn+1)%len(p.packs), 0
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
