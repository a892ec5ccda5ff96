package format

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/files/format/columnar"
	"github.com/millrace/millrace/internal/record"
)

// appendCSV appends v as a cell.
func (e *Encoder) appendCSV(dst []byte, s *slot, v record.Value) ([]byte, error) {
	if v.Absent() {
		return dst, nil
	}
	switch s.Type {
	case Int, Decimal:
		n, err := e.exact(s, v)
		return n.append(dst, s.Scale), err
	case Float:
		text, _, err := e.float(s, v)
		return append(dst, text...), err
	case Bool:
		b, err := boolean(v)
		return strconv.AppendBool(dst, b), err
	case Timestamp:
		t, err := e.time(s, v)
		return t.AppendFormat(dst, time.RFC3339Nano), err
	case Date:
		t, err := e.date(s, v)
		return t.AppendFormat(dst, time.DateOnly), err
	case List, Map, Struct:
		partial := e.partial // The cell has all of it.
		if _, err := e.appendNested(dst, s, v); err != nil {
			return dst, err
		}
		e.partial = partial
		fallthrough
	case JSON:
		return appendCSVText(dst, e.oneLine(v), false), nil
	default:
		text := e.string(v)
		return appendCSVText(dst, text, e.format.guards(text)), nil
	}
}

// appendParquet appends v as a cell.
func (e *Encoder) appendParquet(dst []byte, s *slot, v record.Value) ([]byte, error) {
	if v.Absent() {
		return append(dst, columnar.Absent), nil
	}
	switch s.Type {
	case Int, Decimal:
		n, err := e.exact(s, v)
		hi, lo := n.signed()
		if s.Type == Decimal && s.Precision <= int32Digits {
			return binary.LittleEndian.AppendUint32(append(dst, 4+1), uint32(lo)), err
		}
		if s.Precision <= int64Digits {
			return append64(dst, lo), err
		}
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(dst, 16+1), hi), lo), err
	case Float:
		_, f, err := e.float(s, v)
		return append64(dst, math.Float64bits(f)), err
	case Bool:
		b, err := boolean(v)
		if b {
			return append(dst, 1+1, 1), err
		}
		return append(dst, 1+1, 0), err
	case Timestamp:
		micros, err := e.micros(s, v)
		return append64(dst, uint64(micros)), err
	case Date:
		t, err := e.date(s, v)
		return binary.LittleEndian.AppendUint32(append(dst, 4+1), uint32(t.Unix()/(24*60*60))), err
	case List, Map, Struct:
		return e.appendNested(dst, s, v)
	case JSON:
		return columnar.AppendCell(dst, e.oneLine(v)), nil
	default:
		return columnar.AppendCell(dst, e.string(v)), nil
	}
}

func append64(dst []byte, n uint64) []byte {
	return binary.LittleEndian.AppendUint64(append(dst, 8+1), n)
}

// string returns a string's characters, or any other value's JSON.
func (e *Encoder) string(v record.Value) []byte {
	if v.Kind != record.String {
		return e.oneLine(v)
	}
	if cap(e.text) < len(v.Raw) {
		e.text = make([]byte, 0, 2*len(v.Raw))
	}
	return v.Text(e.text)
}

// oneLine returns v's JSON without line breaks, which can only be between tokens.
func (e *Encoder) oneLine(v record.Value) []byte {
	if v.Kind != record.Object && v.Kind != record.Array || bytes.IndexByte(v.Raw, '\n') < 0 {
		return v.Raw
	}
	e.cell = e.cell[:0]
	for line := range bytes.Lines(v.Raw) {
		e.cell = append(e.cell, bytes.Trim(line, " \t\r\n")...)
	}
	return e.cell
}

// number returns a number's text, or that of a string which spells one.
func (e *Encoder) number(s *slot, v record.Value) ([]byte, error) {
	if v.Kind == record.Number {
		return v.Raw, nil
	}
	if e.format.keepCodes && isCode(bytes.TrimSpace(v.Text(nil))) {
		return nil, fmt.Errorf("%s would lose its spelling as a number", v.Excerpt())
	}
	var err error
	e.cell, err = v.AppendNumber(e.cell[:0], e.scanner.Style(s.style))
	return e.cell, err
}

func (e *Encoder) exact(s *slot, v record.Value) (fixed, error) {
	text, err := e.number(s, v)
	if err != nil {
		return fixed{}, err
	}
	if s.Type == Int {
		if n, ok := parseInt(text); ok {
			return n, nil
		}
		return fixed{}, fmt.Errorf("%s is not a whole number in range", v.Excerpt())
	}
	if n, ok := parseFixed(text, s.Precision, s.Scale); ok {
		return n, nil
	}
	return fixed{}, fmt.Errorf("%s has too many digits for `%s`", v.Excerpt(), s.typeName())
}

func (e *Encoder) float(s *slot, v record.Value) ([]byte, float64, error) {
	text, err := e.number(s, v)
	if err != nil {
		return nil, 0, err
	}
	if f, ok := shortFloat(text); ok {
		return text, f, nil
	}
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return nil, 0, fmt.Errorf("%s is out of range", v.Excerpt())
	}
	return text, f, nil
}

func (e *Encoder) time(s *slot, v record.Value) (time.Time, error) {
	return e.times.parse(v, s.eventTime)
}

// micros is time for a Parquet cell. A column's times mostly share their day with the one
// before, and then only the time of day is read.
func (e *Encoder) micros(s *slot, v record.Value) (int64, error) {
	sinceMidnight, usual := timeOfDay(v.Raw)
	if usual && s.day == [dayBytes]byte(v.Raw) {
		return s.midnight + sinceMidnight, nil
	}
	t, err := e.time(s, v)
	if usual && err == nil && !e.times.formatted {
		s.day, s.midnight = [dayBytes]byte(v.Raw), t.UnixMicro()-sinceMidnight
	}
	return t.UnixMicro(), err
}

func (e *Encoder) date(s *slot, v record.Value) (time.Time, error) {
	t, err := e.time(s, v)
	if err == nil && e.format.keepCodes && !e.times.isMidnight(t) {
		err = fmt.Errorf("%s would lose its time of day", v.Excerpt())
	}
	return e.times.day(t), err
}

func boolean(v record.Value) (bool, error) {
	switch text := bytes.TrimSpace(v.Text(nil)); {
	case bytes.EqualFold(text, []byte("true")) || string(text) == "1":
		return true, nil
	case bytes.EqualFold(text, []byte("false")) || string(text) == "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", v.Excerpt())
}
