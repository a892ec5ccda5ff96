// Package export is the file that holds a pipeline's keyed state as of one source sequence.
//
// It is a line of JSON, then items, then the SHA-256 of all that. An item is a kind, a length as a
// varint, and that many bytes; the kind 0, with neither, ends them. It is written and read in one
// pass, an item at a time. Nothing in it may be acted on until the checksum has been read.
package export

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"time"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/versioned"
)

const (
	version = 2
	// Start is how every export begins.
	Start     = `{"format":"millrace-state",`
	maxHeader = 8 << 20
)

// A Kind says what an item holds.
type Kind byte

// The kinds.
const (
	end     Kind = iota
	Group        // in version 1 only: a snapshot of package engine, for each key group in turn
	Shuffle      // the shuffle's counts and watermark, as JSON
	Seen         // values that --dedupe has seen
	Keys         // some keys with their states, windows and timers: a batch of package engine
	Totals       // the engine's summary of all keys, after the last of them
	kinds
)

// Header is an export's first line.
type Header struct {
	Format string    `json:"format"`
	V      int       `json:"v"`
	Time   time.Time `json:"time"`
	// The state has all of Stream up to the sequence Through, and nothing after it.
	Stream  string `json:"stream"`
	Through uint64 `json:"through"`
	// Created and Mark tell the stream, or a restored copy, from a namesake.
	Created time.Time   `json:"created,omitzero"`
	Mark    record.Mark `json:"mark,omitzero"`
	Spec    spec.Spec   `json:"spec"`
	// Since has the first sequence of each aggregate that was added later.
	Since map[string]uint64 `json:"since,omitempty"`
}

// ByGroup reports whether the file has items of the kind Group, in place of Keys and Totals.
func (h *Header) ByGroup() bool { return h.V == 1 }

// ErrDamaged means that a file is not a whole export.
var ErrDamaged = errors.New("it is damaged or cut short")

// A Writer writes an export.
type Writer struct {
	to  io.Writer
	sum hash.Hash
	out *bufio.Writer // keeps its first error
}

// NewWriter begins an export.
func NewWriter(to io.Writer, h Header) (*Writer, error) {
	w := &Writer{to: to, sum: sha256.New()}
	w.out = bufio.NewWriter(io.MultiWriter(to, w.sum))
	h.Format, h.V = "millrace-state", version
	return w, json.NewEncoder(w.out).Encode(h)
}

// Add writes an item.
func (w *Writer) Add(kind Kind, data []byte) error {
	_, _ = w.out.Write(binary.AppendUvarint([]byte{byte(kind)}, uint64(len(data))))
	_, err := w.out.Write(data)
	return err
}

// Close writes the end, without which the file is refused.
func (w *Writer) Close() error {
	_ = w.out.WriteByte(byte(end))
	if err := w.out.Flush(); err != nil {
		return err
	}
	_, err := w.to.Write(w.sum.Sum(nil))
	return err
}

// Read gives an export's header and then each item to a function, and returns its checksum. An item
// is good until the call returns.
func Read(from io.Reader, header func(Header) error, item func(Kind, []byte) error) (checksum string, err error) {
	in, sum := bufio.NewReaderSize(from, 64<<10), sha256.New()
	h, err := readHeader(in, sum)
	if err == nil {
		err = header(h)
	}
	for data := new(bytes.Buffer); err == nil; data.Reset() {
		var kind Kind
		if kind, err = readItem(in, sum, data); err != nil || kind == end {
			break
		}
		err = item(kind, data.Bytes())
	}
	var stored []byte
	if err == nil {
		stored, err = io.ReadAll(io.LimitReader(in, sha256.Size+1))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && !bytes.Equal(stored, sum.Sum(nil)) {
		err = ErrDamaged
	}
	return fmt.Sprintf("%x", stored), err
}

func readHeader(in *bufio.Reader, sum hash.Hash) (h Header, err error) {
	if start, err := in.Peek(len(Start)); err != nil && !errors.Is(err, io.EOF) {
		return h, err
	} else if string(start) != Start {
		return h, errors.New("it is no file that `millrace export` wrote")
	}
	var line []byte
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(line) < maxHeader; {
		var more []byte
		more, err = in.ReadSlice('\n')
		line = append(line, more...)
	}
	if errors.Is(err, bufio.ErrBufferFull) {
		return h, ErrDamaged
	} else if err != nil {
		return h, err
	}
	sum.Write(line)
	if err := versioned.Unmarshal(line, &h, &h.V, version); versioned.IsNewer(err) {
		return h, err
	} else if err != nil {
		return h, ErrDamaged
	}
	if lacks := h.Spec.Beyond(spec.Supported()); len(lacks) > 0 {
		return h, fmt.Errorf("its pipeline requires %v, which this build lacks; upgrade Millrace", lacks)
	}
	return h, nil
}

// readItem takes no more memory than the file has bytes, whatever a length says.
func readItem(in *bufio.Reader, sum hash.Hash, data *bytes.Buffer) (Kind, error) {
	kind, err := in.ReadByte()
	if sum.Write([]byte{kind}); err != nil || Kind(kind) == end {
		return end, err
	}
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return end, err
	} else if Kind(kind) >= kinds || size > math.MaxInt64 {
		return end, ErrDamaged
	}
	sum.Write(binary.AppendUvarint(nil, size))
	_, err = io.CopyN(io.MultiWriter(data, sum), in, int64(size))
	return Kind(kind), err
}
