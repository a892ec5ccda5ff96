package program

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace/millrace/internal/record"
)

const (
	// maxExpandedBytes is the most that a compressed body may hold.
	maxExpandedBytes = 64 << 20
	// framed starts the stream format of Snappy and S2. No block starts so.
	framed = "\xff\x06\x00\x00"
)

var errTooLarge = fmt.Errorf("it holds more than %d MiB", maxExpandedBytes>>20)

// An expander keeps its decoders and its buffer from one message to the next.
type expander struct {
	gzip gzip.Reader
	zstd *zstd.Decoder
	s2   *s2.Reader
	out  bytes.Buffer
}

// expand returns the message as if it had been published uncompressed.
func (x *expander) expand(m *record.Message, encoding string) (*record.Message, error) {
	data, err := x.body(m.Data, encoding)
	if err != nil {
		return nil, fmt.Errorf("the body cannot be expanded as its %s, `%s`: %w", record.EncodingHeader, encoding, err)
	}
	plain := m.Without(record.EncodingHeader)
	plain.Data = data
	return plain, nil
}

func (x *expander) body(data []byte, encoding string) (_ []byte, err error) {
	const kept = 4 << 20
	if x.out.Reset(); x.out.Cap() > kept {
		x.out = bytes.Buffer{}
	}
	var r io.Reader
	switch in := bytes.NewReader(data); {
	case strings.HasSuffix(encoding, "gzip"):
		r, err = &x.gzip, x.gzip.Reset(in)
	case encoding == "zstd":
		if x.zstd == nil {
			if x.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*maxExpandedBytes)); err != nil {
				return nil, err
			}
		}
		r, err = x.zstd, x.zstd.Reset(in)
	case bytes.HasPrefix(data, []byte(framed)):
		if x.s2 == nil {
			x.s2 = s2.NewReader(nil)
		}
		x.s2.Reset(in)
		r = x.s2
	default:
		if size, err := s2.DecodedLen(data); err != nil {
			return nil, err
		} else if size > maxExpandedBytes {
			return nil, errTooLarge
		}
		return s2.Decode(nil, data)
	}
	if err == nil {
		_, err = x.out.ReadFrom(io.LimitReader(r, maxExpandedBytes+1))
	}
	if x.out.Len() > maxExpandedBytes || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errTooLarge
	}
	return x.out.Bytes(), err
}

// appendRaw writes the record of --payload raw. A header's values are joined as in HTTP.
func appendRaw(dst []byte, m *record.Message, body []byte) []byte {
	dst = record.AppendString(append(dst, `{"subject":`...), record.HeaderText(m.Subject))
	dst = strconv.AppendUint(append(dst, `,"sequence":`...), m.Seq, 10)
	dst = m.Time.UTC().AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano)
	dst = append(dst, `","headers":{`...)
	if !m.IsPack() {
		for i, name := range slices.Sorted(maps.Keys(m.Header)) {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = append(record.AppendString(dst, record.HeaderText(name)), ':')
			dst = record.AppendString(dst, record.HeaderText(strings.Join(m.Header[name], ", ")))
		}
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `},"data_base64":"`...), body), `"}`...)
}
