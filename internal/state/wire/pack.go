package wire

import (
	"encoding/binary"
	"time"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/engine"
	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/watermark"
)

// A pack of the later version holds combined states in place of items.
const packVersion, combinedPackVersion = 1, 2

// The kinds of item in a pack. Each is below 128, so it is its own varint.
const (
	itemMessage   = iota // describes the source message of the records that follow
	itemRecord           // index and bytes
	itemText             // the same, for a line of text
	itemProjected        // an aggregate's key and values
	itemWatermark        // the watermark from here on
	itemShaped           // what shaping made of the next record: element, 1 for text, and bytes
)

// A Packer builds the next entry of one group's shuffle log. Its zero value is empty.
type Packer struct {
	data    []byte
	message uint64 // the source message described last
}

// Start empties the packer for an entry that follows the one at the given source
// sequence. It does not reuse the last entry's memory.
func (p *Packer) Start(follows uint64) {
	room := len(p.data) + len(p.data)/8 + 16
	*p = Packer{data: binary.AppendUvarint(append(make([]byte, 0, room), packVersion), follows)}
}

// Restart is Start that reuses the memory.
func (p *Packer) Restart(follows uint64) {
	*p = Packer{data: binary.AppendUvarint(append(p.data[:0], packVersion), follows)}
}

// CombinedPack returns the entry that holds a combiner's states.
func CombinedPack(follows uint64, c *engine.Combiner) []byte {
	const head = 32
	return c.Append(binary.AppendUvarint(append(make([]byte, 0, head+c.Size()), combinedPackVersion), follows))
}

// Bytes returns the entry.
func (p *Packer) Bytes() []byte { return p.data }

// AddProjected adds a record that the engine has reduced to its key and values.
func (p *Packer) AddProjected(projected []byte) {
	p.data = varint.AppendBytes(append(p.data, itemProjected), projected)
}

// AddWatermark says how far event time has come, before the records that follow.
func (p *Packer) AddWatermark(t watermark.Time) {
	p.data = binary.AppendVarint(append(p.data, itemWatermark), int64(t))
}

// AddRecord adds a whole record, with its message's sequence, time, subject and headers.
// A shaped one goes with the record that it came from, for its dead letter.
func (p *Packer) AddRecord(r *record.Record) {
	if r.Origin != nil {
		text := byte(0)
		if r.Text {
			text = 1
		}
		p.data = varint.AppendBytes(append(binary.AppendUvarint(append(p.data, itemShaped), uint64(r.Element)), text), r.Data)
		r = new(r.Source())
	}
	if r.Msg.Seq != p.message {
		p.addMessage(r.Msg)
	}
	kind := byte(itemRecord)
	if r.Text {
		kind = itemText
	}
	p.data = varint.AppendBytes(binary.AppendUvarint(append(p.data, kind), uint64(r.Index)), r.Data)
}

func (p *Packer) addMessage(m *record.Message) {
	b := binary.AppendUvarint(append(p.data, itemMessage), m.Seq)
	b = binary.AppendUvarint(b, uint64(m.Time.UnixNano()))
	b = binary.AppendUvarint(varint.AppendBytes(b, m.Subject), uint64(len(m.Header)))
	for name, values := range m.Header {
		b = binary.AppendUvarint(varint.AppendBytes(b, name), uint64(len(values)))
		for _, value := range values {
			b = varint.AppendBytes(b, value)
		}
	}
	p.data, p.message = b, m.Seq
}

// A Pack is an entry of a group's shuffle log.
type Pack struct {
	// Follows is the position of the log's entry before this one. A worker that
	// has applied up to any other has missed an entry, or seen one that is lost.
	Follows uint64
	// Combined, unless it is nil, is what the entry holds in place of records.
	Combined []byte
	items    varint.Reader
}

// OpenPack reads the head of an entry.
func OpenPack(data []byte) (Pack, error) {
	d, err := Open(data, combinedPackVersion)
	if err != nil {
		return Pack{}, err
	}
	follows := d.Uint()
	if data[0] == combinedPackVersion {
		return Pack{Follows: follows, Combined: d.Rest()}, Err(&d)
	}
	return Pack{Follows: follows, items: d}, Err(&d)
}

// Each calls yield for each record in order, until it returns false. It is given
// either a record, which is good until it returns, or nil and the projected bytes.
// Advance is called likewise for the watermarks between them.
func (p Pack) Each(yield func(r *record.Record, projected []byte) bool, advance func(watermark.Time) bool) error {
	d := &p.items
	var r, shaped record.Record
	for len(d.Rest()) > 0 {
		switch kind := d.Uint(); {
		case kind == itemProjected:
			if projected := d.Bytes(); !d.Failed() && !yield(nil, projected) {
				return nil
			}
		case kind == itemWatermark:
			if t := watermark.Time(d.Int()); !d.Failed() && !advance(t) {
				return nil
			}
		case kind == itemShaped:
			shaped = record.Record{Element: int(d.Uint()), Text: d.Uint() == 1, Data: d.Bytes(), Origin: &r}
		case kind == itemMessage:
			r.Msg = readMessage(d)
		case (kind == itemRecord || kind == itemText) && r.Msg != nil:
			r.Index, r.Data, r.Text = int(d.Uint()), d.Bytes(), kind == itemText
			next := &r
			if shaped.Origin != nil {
				shaped.Msg, shaped.Index, next = r.Msg.Structured(), r.Index, &shaped
			}
			if !d.Failed() && !yield(next, nil) {
				return nil
			}
			shaped.Origin = nil
		default:
			d.Fail()
		}
	}
	return Err(d)
}

func readMessage(d *varint.Reader) *record.Message {
	m := &record.Message{Seq: d.Uint(), Time: time.Unix(0, int64(d.Uint())).UTC(), Subject: string(d.Bytes())}
	for range d.Count() {
		if m.Header == nil {
			m.Header = map[string][]string{}
		}
		name := string(d.Bytes())
		for range d.Count() {
			m.Header[name] = append(m.Header[name], string(d.Bytes()))
		}
	}
	return m
}
