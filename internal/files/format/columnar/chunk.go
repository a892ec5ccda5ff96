package columnar

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// trialValues is how many numbers are encoded both ways to see which is smaller.
const trialValues = 2048

// writeChunk writes a column's part of the open row group, in the encoding that suits it.
func (w *Writer) writeChunk(c *column) format.ColumnMetaData {
	how, estimate := w.trial(c)
	distinct := c.values
	var m format.ColumnMetaData
	if c.kind != format.Boolean && w.dictionary.build(c) {
		distinct = w.dictionary.values
		if m = w.encodeChunk(c, format.RLEDictionary); len(w.chunk) <= estimate {
			how = format.RLEDictionary
		}
	}
	if how != format.RLEDictionary {
		m = w.encodeChunk(c, how)
	}
	m.Statistics = c.statistics(distinct)
	w.write(w.chunk)
	return m
}

// trial returns the best encoding that needs no dictionary, and about the size
// that it gives the chunk. Only whole numbers have a rival to the dictionary.
func (w *Writer) trial(c *column) (format.Encoding, int) {
	if !w.opt.Delta || c.count == 0 || c.kind != format.Int32 && c.kind != format.Int64 {
		return format.Plain, 1 << 62
	}
	n := min(c.count, trialValues)
	size := func(how format.Encoding) int {
		w.packed = w.check(w.opt.Codec.Encode(w.packed[:0], w.encode(c, how, mark{}, mark{count: n, bytes: n * c.width})))
		return len(w.packed)*c.count/n + (len(c.definitions)-c.count)/8
	}
	plain, delta := size(format.Plain), size(format.DeltaBinaryPacked)
	if delta < plain {
		return format.DeltaBinaryPacked, delta
	}
	return format.Plain, plain
}

// encodeChunk leaves the column's pages in w.chunk.
func (w *Writer) encodeChunk(c *column, how format.Encoding) format.ColumnMetaData {
	m := format.ColumnMetaData{
		Type: c.kind, PathInSchema: c.path, Codec: w.opt.Codec.CompressionCodec(),
		Encoding: []format.Encoding{format.RLE, how}, NumValues: int64(len(c.definitions)),
	}
	w.chunk = w.chunk[:0]
	if how == format.RLEDictionary {
		m.DictionaryPageOffset, m.Encoding = w.offset, append(m.Encoding, format.Plain)
		m.EncodingStats = append(m.EncodingStats, format.PageEncodingStats{PageType: format.DictionaryPage, Encoding: format.Plain, Count: 1})
		w.addPage(&m, w.dictionary.values, format.PageHeader{Type: format.DictionaryPage, DictionaryPageHeader: thrift.New(
			format.DictionaryPageHeader{NumValues: int32(w.dictionary.len()), Encoding: format.Plain})})
	}
	m.DataPageOffset = w.offset + int64(len(w.chunk))
	m.EncodingStats = append(m.EncodingStats, format.PageEncodingStats{PageType: format.DataPage, Encoding: how, Count: int32(len(c.pages))})
	var from mark
	for _, to := range c.pages {
		w.page = w.page[:0]
		if c.most.repetition > 0 {
			w.addLevels(c.repetitions[from.levels:to.levels], c.most.repetition)
		}
		w.addLevels(c.definitions[from.levels:to.levels], c.most.definition)
		w.page = append(w.page, w.encode(c, how, from, to)...)
		w.addPage(&m, w.page, format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(format.DataPageHeader{
			NumValues: int32(to.levels - from.levels), Encoding: how, DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
			Statistics: format.Statistics{NullCount: int64(to.levels - from.levels - (to.count - from.count))},
		})})
		from = to
	}
	m.TotalCompressedSize = int64(len(w.chunk))
	return m
}

func (w *Writer) addLevels(levels []byte, most byte) {
	w.encoded = w.check((&rle.Encoding{BitWidth: bits.Len8(most)}).EncodeLevels(w.encoded, levels))
	w.page = append(binary.LittleEndian.AppendUint32(w.page, uint32(len(w.encoded))), w.encoded...)
}

func (w *Writer) addPage(m *format.ColumnMetaData, page []byte, h format.PageHeader) {
	w.packed = w.check(w.opt.Codec.Encode(w.packed[:0], page))
	h.UncompressedPageSize, h.CompressedPageSize, h.CRC = int32(len(page)), int32(len(w.packed)), int32(crc32.ChecksumIEEE(w.packed))
	header := w.check(thrift.Marshal(new(thrift.CompactProtocol), &h))
	w.chunk = append(append(w.chunk, header...), w.packed...)
	m.TotalUncompressedSize += int64(len(header) + len(page))
}

// encode returns the values between two marks. The result is valid until the next call.
func (w *Writer) encode(c *column, how format.Encoding, from, to mark) []byte {
	values, count := c.values[from.bytes:to.bytes], to.count-from.count
	switch {
	case how == format.RLEDictionary:
		w.encoded = w.check(parquet.RLEDictionary.EncodeInt32(w.encoded, w.dictionary.indexes[from.count:to.count]))
	case how == format.DeltaBinaryPacked && c.kind == format.Int32:
		w.int32s = slices.Grow(w.int32s[:0], count)[:count]
		for i := range w.int32s {
			w.int32s[i] = int32(binary.LittleEndian.Uint32(values[4*i:]))
		}
		w.encoded = w.check(parquet.DeltaBinaryPacked.EncodeInt32(w.encoded, w.int32s))
	case how == format.DeltaBinaryPacked:
		w.int64s = slices.Grow(w.int64s[:0], count)[:count]
		for i := range w.int64s {
			w.int64s[i] = int64(binary.LittleEndian.Uint64(values[8*i:]))
		}
		w.encoded = w.check(parquet.DeltaBinaryPacked.EncodeInt64(w.encoded, w.int64s))
	case c.kind == format.Boolean:
		w.encoded = append(w.encoded[:0], make([]byte, (count+7)/8)...)
		for i, bit := range values {
			w.encoded[i/8] |= bit << (i % 8)
		}
	default:
		return values
	}
	return w.encoded
}
