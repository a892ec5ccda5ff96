package record

import (
	"bytes"
	"net/url"
	"strconv"
	"strings"
)

const (
	// maxPackLinesBytes bounds the header that holds a pack's line numbers, since
	// JetStream refuses a message with more than 64 KiB of headers.
	maxPackLinesBytes = 24 << 10
	// maxReasonBytes bounds the reason that travels with a rejected record.
	maxReasonBytes = 1024
)

// ContentTypePack marks a message as JSON Lines.
const ContentTypePack = "application/x-ndjson"

const (
	headerContentType = "Content-Type"
	headerKind        = "Millrace-Pack"
	headerInput       = "Millrace-Input"
	headerLines       = "Millrace-Lines"
	headerNumbers     = "Millrace-Numbers"
	headerReason      = "Millrace-Reason"

	contentTypeText = "text/plain"

	// The values of headerKind: what the body holds, and the format's version.
	kindJSON     = "json/1"
	kindText     = "text/1"
	kindRejected = "rejected/1"
	kindEnd      = "end/1"
)

// Pack builds one message out of many records. The zero Pack is an empty pack
// of JSON Lines from no file. Reset keeps the exported fields.
type Pack struct {
	// Input names the file that the records come from.
	Input string
	// Text says that the records are lines of text.
	Text bool
	// Styles says how the strings of each field write numbers. The entry "" is
	// for every field that has none; without it they are Plain.
	Styles map[string]Style

	body    []byte
	records int

	// Line numbers are kept as runs of equal steps from one line of the body
	// to the next: "7,1x499" is line 7 and the 499 after it.
	runs        []byte
	line        int // of the body's last line
	step, count int // the run that is still open
}

// Add appends one record, which began on line lineNo of the input (0 if
// unknown). It must hold no newline.
func (p *Pack) Add(line []byte, lineNo int) {
	p.body = append(append(p.body, line...), '\n')
	if !isBlank(line) {
		p.records++
	}
	if step := lineNo - p.line; step != p.step {
		p.runs = appendRun(p.runs, p.step, p.count)
		p.step, p.count = step, 0
	}
	p.count++
	p.line = lineNo
}

// AddLines is Add for n records that are not blank, on lines that follow each other, joined by newlines.
func (p *Pack) AddLines(lines []byte, lineNo, n int) {
	if p.Add(lines, lineNo); n == 1 {
		return
	}
	if p.step != 1 {
		p.runs = appendRun(p.runs, p.step, p.count)
		p.step, p.count = 1, 0
	}
	p.records, p.count, p.line = p.records+n-1, p.count+n-1, p.line+n-1
}

// appendRun leaves out what is beyond the limit: those records lose their line
// numbers, but the message can still be published.
func appendRun(runs []byte, step, count int) []byte {
	if count == 0 || len(runs) >= maxPackLinesBytes {
		return runs
	}
	if len(runs) > 0 {
		runs = append(runs, ',')
	}
	runs = strconv.AppendInt(runs, int64(step), 10)
	if count > 1 {
		runs = strconv.AppendInt(append(runs, 'x'), int64(count), 10)
	}
	return runs
}

// Len returns the number of records that Split finds in the pack.
func (p *Pack) Len() int { return p.records }

// Size returns the bytes that grow with the records: the body and the line
// numbers. It is 0 for an empty pack.
func (p *Pack) Size() int { return len(p.body) + len(p.runs) }

// Full reports whether the pack has reached size, or has no room for more line
// numbers.
func (p *Pack) Full(size int) bool {
	const lastRuns = 64
	return p.Size() >= size || len(p.runs) >= maxPackLinesBytes-lastRuns
}

// Bytes returns the message's body. It is valid until Reset.
func (p *Pack) Bytes() []byte { return p.body }

// Header returns the message's headers, in a new map.
func (p *Pack) Header() map[string][]string {
	h := map[string][]string{headerKind: {kindJSON}, headerContentType: {ContentTypePack}}
	if p.Text {
		h[headerKind][0], h[headerContentType][0] = kindText, contentTypeText
	}
	if p.Input != "" {
		h[headerInput] = []string{escapeHeader(p.Input)}
	}
	if p.line != 0 || len(p.runs) > 0 {
		h[headerLines] = []string{string(appendRun(bytes.Clone(p.runs), p.step, p.count))}
	}
	if styles := encodeStyles(p.Styles); styles != "" {
		h[headerNumbers] = []string{styles}
	}
	return h
}

// Reset empties the pack and keeps its memory.
func (p *Pack) Reset() {
	*p = Pack{Input: p.Input, Text: p.Text, Styles: p.Styles, body: p.body[:0], runs: p.runs[:0]}
}

// RejectedHeader returns the headers of a message whose body is a record that
// could not be read. Each stage makes a dead letter of it.
func RejectedHeader(input string, line int, reason string) map[string][]string {
	return map[string][]string{
		headerKind:   {kindRejected},
		headerInput:  {escapeHeader(input)},
		headerLines:  {strconv.Itoa(line)},
		headerReason: {escapeHeader(Clip(reason, maxReasonBytes))},
	}
}

// EndHeader returns the headers of the marker that follows an input's last
// pack. The marker has no body.
func EndHeader(input string) map[string][]string {
	return map[string][]string{headerKind: {kindEnd}, headerInput: {escapeHeader(input)}}
}

// IsPack reports whether the message has the headers of one that Millrace made of a file.
func (m *Message) IsPack() bool { return m.own(headerKind) != "" }

// TextHeader is the header under which a body is split into lines of text, whatever they hold.
func TextHeader() (name, value string) { return headerKind, kindText }

// Place returns the file and the line, from 1, that the record came from, or
// "" and 0 where they are unknown.
func (r Record) Place() (file string, line int) {
	file = unescapeHeader(r.Msg.own(headerInput))
	left := r.Index + 1
	for run := range strings.SplitSeq(r.Msg.own(headerLines), ",") {
		stepText, countText, repeats := strings.Cut(run, "x")
		step, err := strconv.Atoi(stepText)
		count := 1
		if err == nil && repeats {
			count, err = strconv.Atoi(countText)
		}
		if err != nil || count < 1 {
			break
		}
		if left <= count {
			return file, max(line+step*left, 0)
		}
		line, left = line+step*count, left-count
	}
	return file, 0
}

// escapeHeader protects line breaks and outer spaces, which NATS clients alter.
func escapeHeader(s string) string {
	return strings.ReplaceAll(url.PathEscape(s), "%2F", "/")
}

func unescapeHeader(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}
