package format

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// appendCSV appends v as a cell of column i.
func (e *Encoder) appendCSV(dst []byte, i int, v record.Value) ([]byte, error) {
	if v.Absent() {
		return dst, nil
	}
	switch c := &e.format.columns[i]; c.Type {
	case Int, Decimal:
		n, err := e.exact(i, v)
		return n.append(dst, c.Scale), err
	case Float:
		text, _, err := e.float(i, v)
		return append(dst, text...), err
	case Bool:
		b, err := boolean(v)
		return strconv.AppendBool(dst, b), err
	case Timestamp:
		t, err := e.time(i, v)
		return t.AppendFormat(dst, time.RFC3339Nano), err
	case JSON:
		return appendCSVText(dst, e.oneLine(v), false), nil
	default:
		text := e.string(v)
		return appendCSVText(dst, text, !e.format.keepFormulas && isFormula(text)), nil
	}
}

// appendParquet appends v as a cell of column i.
func (e *Encoder) appendParquet(dst []byte, i int, v record.Value) ([]byte, error) {
	if v.Absent() {
		return append(dst, 0), nil
	}
	switch c := &e.format.columns[i]; c.Type {
	case Int, Decimal:
		n, err := e.exact(i, v)
		hi, lo := n.signed()
		if c.Type == Decimal && c.Precision <= int32Digits {
			return binary.LittleEndian.AppendUint32(append(dst, 4+1), uint32(lo)), err
		}
		if c.Precision <= int64Digits {
			return append64(dst, lo), err
		}
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(dst, 16+1), hi), lo), err
	case Float:
		_, f, err := e.float(i, v)
		return append64(dst, math.Float64bits(f)), err
	case Bool:
		b, err := boolean(v)
		if b {
			return append(dst, 1+1, 1), err
		}
		return append(dst, 1+1, 0), err
	case Timestamp:
		t, err := e.time(i, v)
		return append64(dst, uint64(t.UnixMicro())), err
	case JSON:
		return appendCell(dst, e.oneLine(v)), nil
	default:
		return appendCell(dst, e.string(v)), nil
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
func (e *Encoder) number(i int, v record.Value) ([]byte, error) {
	if v.Kind == record.Number {
		return v.Raw, nil
	}
	name, _ := record.MemberName(e.format.columns[i].Name)
	var err error
	e.cell, err = v.AppendNumber(e.cell[:0], e.scanner.Style(name))
	return e.cell, err
}

func (e *Encoder) exact(i int, v record.Value) (fixed, error) {
	text, err := e.number(i, v)
	if err != nil {
		return fixed{}, err
	}
	c := &e.format.columns[i]
	if c.Type == Int {
		if n, ok := parseInt(text); ok {
			return n, nil
		}
		return fixed{}, fmt.Errorf("%s is not a whole number in range", v.Excerpt())
	}
	if n, ok := parseFixed(text, c.Precision, c.Scale); ok {
		return n, nil
	}
	return fixed{}, fmt.Errorf("%s has too many digits for `%s`", v.Excerpt(), c.typeName())
}

func (e *Encoder) float(i int, v record.Value) ([]byte, float64, error) {
	text, err := e.number(i, v)
	if err != nil {
		return nil, 0, err
	}
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return nil, 0, fmt.Errorf("%s is out of range", v.Excerpt())
	}
	return text, f, nil
}

func (e *Encoder) time(i int, v record.Value) (time.Time, error) {
	var first error
	for _, parser := range e.times[i] {
		t, err := parser.Parse(v)
		if err == nil {
			return t, nil
		}
		first = cmp.Or(first, err)
	}
	return time.Time{}, first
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
