package input

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"strings"
)

// detect tells the format of an input, and the layout if it is CSV. Content
// goes before the name wherever it is plain.
func detect(h head, name string, opt Options) (Format, *table, error) {
	format, err := opt.format()
	if err != nil {
		return "", nil, err
	}
	ext := extension(name)
	if format == "" {
		format = jsonFormat(h)
	} else if format == JSON && jsonFormat(h) == JSONLines {
		format = JSONLines // It recovers better from a broken line.
	}
	switch {
	case blank(h.data) && h.whole:
		return Empty, nil, nil
	case blank(h.data) && (format == "" || format == CSV):
		return "", nil, refuse("its first %d KiB are blank: name its --input-format, or take out the blank lines", len(h.data)>>10)
	case format == "" && looksBinary(h.data):
		return "", nil, refuse("it looks like binary data; if it is text, name --encoding or --input-format")
	case format == "" && (ext == ".csv" || ext == ".tsv" || ext == ".tab" || ext == ".psv" || opt.Delimiter != "" || opt.Header != ""):
		format = CSV
	}
	if format == CSV {
		t, err := findTable(h, opt)
		return CSV, t, err
	}
	if format != "" {
		return format, nil, nil
	}
	namedJSON := ext == ".json" || ext == ".jsonl" || ext == ".ndjson"
	// Lines of JSON arrays have commas in the right places, too.
	if first, _, _ := bytes.Cut(bytes.TrimSpace(h.data), []byte{'\n'}); ext != ".log" && !json.Valid(first) {
		t, err := guessTable(h)
		if t != nil {
			t.guessed = true
			return CSV, t, err
		}
	}
	if namedJSON {
		return brokenJSONFormat(h, ext), nil, nil
	}
	return Text, nil, nil
}

// brokenJSONFormat is the format of a file that is JSON by its name alone, so
// that what it holds becomes dead letters rather than records of text.
func brokenJSONFormat(h head, ext string) Format {
	if start := bytes.TrimSpace(h.data); ext == ".json" && len(start) > 0 && (start[0] == '[' || start[0] == '{') {
		return JSON
	}
	return JSONLines
}

// extension is that of the content: ".csv" for "a.CSV.gz" and ".log" for "a.log.2".
func extension(name string) string {
	for name = strings.ToLower(name); ; {
		ext := path.Ext(name)
		rotated := len(ext) > 1 && strings.Trim(ext, ".-0123456789") == ""
		if ext != ".gz" && ext != ".gzip" && ext != ".zst" && ext != ".zstd" && ext != ".bz2" && !rotated {
			return ext
		}
		name = strings.TrimSuffix(name, ext)
	}
}

// looksBinary goes by the share of control characters. Zero bytes count as one
// for a run, since a crash can leave a block of them in a log.
func looksBinary(b []byte) bool {
	controls, zeros := 0, 0
	for i, c := range b {
		switch {
		case c == 0 && i > 0 && b[i-1] == 0:
			zeros++
		case c < ' ' && !isSpace(c) && c != '\x1b' && c != '\f':
			controls++
		}
	}
	return controls*20 > len(b)-zeros && controls > 2
}

// jsonFormat returns JSONLines or JSON if the head is one of them, or else "".
func jsonFormat(h head) Format {
	start := bytes.TrimLeft(h.data, " \t\r\n\x1e")
	for startsComment(start) {
		_, start, _ = bytes.Cut(start, []byte{'\n'})
		start = bytes.TrimLeft(start, " \t\r\n")
	}
	var total, objects, opened, joined int
	for line := range bytes.Lines(h.lines()) {
		if blank(line) {
			continue
		}
		if total++; total > 200 {
			break
		}
		// An indented object may be a part of a pretty-printed one.
		if line = trimLine(line); startsObject(line) {
			opened++
			switch n := objectsOn(line); {
			case n > 1 || line[len(line)-1] == ',' && n == 1:
				joined++
			case n == 1:
				objects++
			}
		}
	}
	switch {
	case startsArray(start, h.whole):
		return JSON
	case startsObject(start) && !h.whole && total == 1 && joined == 0 && len(start) > HeadBytes/2:
		return longLineFormat(start)
	case startsObject(start) && (joined >= objects || spansLines(start)):
		return JSON
	case objects > 0 && (startsObject(start) || 2*opened >= total):
		return JSONLines
	}
	return ""
}

// longLineFormat is the format of a head that is all in its first line: one large
// record, or many with nothing between them.
func longLineFormat(start []byte) Format {
	var scan valueScanner
	if n, state := scan.feed(start); state == complete && bytes.IndexByte(start[n:], '\n') < 0 {
		return JSON
	}
	return JSONLines
}

// startsComment reports a line that people put around JSON: a comment, or a
// Markdown fence.
func startsComment(b []byte) bool {
	return bytes.HasPrefix(b, []byte("#")) || bytes.HasPrefix(b, []byte("//")) || bytes.HasPrefix(b, []byte("/*")) || bytes.HasPrefix(b, []byte("```"))
}

// startsObject tells JSON from text such as "{main} started".
func startsObject(b []byte) bool {
	if len(b) == 0 || b[0] != '{' {
		return false
	}
	b = bytes.TrimLeft(b[1:], " \t\r\n")
	return len(b) == 0 || b[0] == '"' || b[0] == '}'
}

// startsArray tells JSON from text such as "[1] started" or "[2026-01-01] up".
func startsArray(b []byte, whole bool) bool {
	if len(b) == 0 || b[0] != '[' {
		return false
	}
	inside := bytes.TrimLeft(b[1:], " \t\r\n")
	if len(inside) == 0 || startsObject(inside) {
		return true
	}
	if inside[0] == ']' {
		rest := bytes.TrimSpace(inside[1:])
		return len(rest) == 0 || rest[0] == '[' || rest[0] == '{'
	}
	if whole {
		return json.Valid(b)
	}
	var scan valueScanner
	_, state := scan.feed(b)
	return state == unfinished && strings.IndexByte(`["-0123456789n`, inside[0]) >= 0
}

// spansLines reports whether the value at the start of b is sound and goes over
// several lines.
func spansLines(b []byte) bool {
	var scan valueScanner
	n, state := scan.feed(b)
	return state != broken && bytes.IndexByte(bytes.TrimSpace(b[:n]), '\n') >= 0
}

// settlesFormat reports whether a live input has given enough to go by: a line
// or, when that could be a CSV header, a row as well.
func (h head) settlesFormat(opt Options) bool {
	end := bytes.LastIndexByte(h.data, '\n')
	text := bytes.TrimSpace(h.data[:end+1])
	if len(text) == 0 {
		return false
	}
	if format, _ := opt.format(); cmp.Or(format, jsonFormat(h), CSV) != CSV {
		return true
	}
	text, _ = cutSepLine(text)
	if bytes.IndexByte(text, '\n') >= 0 {
		return true
	}
	return opt.Format == "" && opt.Delimiter == "" && len(text) > 0 && !couldBeHeader(text)
}
