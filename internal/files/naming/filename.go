package naming

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// maxSegmentBytes is the longest file or folder name that MinIO and common
// file systems take.
const maxSegmentBytes = 255

// The default shard templates.
const (
	DefaultTemplate         = "-SSSSS-of-NNNNN"
	DefaultWindowedTemplate = "-W-P-SSSSS-of-NNNNN"
)

// FileName names the files of a destination. It is safe for concurrent use.
type FileName struct {
	prefix, template, suffix string
	windowed                 bool
}

// ParseFileName checks the three parts of a file's name. In the template, which
// has Apache Beam's grammar, a run of S is the shard and a run of N the number
// of shards. If windowed, it must also hold W and P, the window and the pane.
func ParseFileName(prefix, template, suffix string, windowed bool) (*FileName, error) {
	if windowed && (!strings.Contains(template, "W") || !strings.Contains(template, "P")) {
		return nil, fmt.Errorf("--shard-template %q needs both W and P, or the files of different windows and panes would share a name; try %s",
			template, DefaultWindowedTemplate)
	}
	f := &FileName{prefix, template, suffix, windowed}
	const many = 9_999_999 // leaves room for the numbers to widen
	longest := f.Name(many, many, time.Time{}, many)
	if len(longest) > maxSegmentBytes {
		return nil, fmt.Errorf("--prefix, --shard-template and --suffix give names of up to %d bytes, over the limit of %d", len(longest), maxSegmentBytes)
	}
	first := f.Name(0, 1, time.Time{}, 0)
	check := CheckDestination
	if first == "" {
		check = CheckPath
	}
	if err := check(first); err != nil {
		return nil, fmt.Errorf("--prefix, --shard-template and --suffix give no usable name: %w", err)
	}
	return f, nil
}

// Numbered reports whether the shards of a destination get different names.
func (f *FileName) Numbered() bool { return strings.Contains(f.template, "S") }

// Name returns the name of one of count shards, within its destination. window
// is the window's start; it and pane are ignored in an unwindowed write.
func (f *FileName) Name(shard, count int, window time.Time, pane int) string {
	name := append(make([]byte, 0, 96), f.prefix...)
	for rest := f.template; rest != ""; {
		size := 1
		switch c := rest[0]; {
		case c == 'S' || c == 'N':
			size = len(rest) - len(strings.TrimLeft(rest, rest[:1]))
			if c == 'S' {
				name = appendPadded(name, shard, size)
			} else {
				name = appendPadded(name, count, size)
			}
		case c == 'W' && f.windowed:
			name = window.UTC().AppendFormat(name, "20060102T150405.999999999Z")
		case c == 'P' && f.windowed:
			name = appendPadded(append(name, "pane-"...), pane, 1)
		default:
			name = append(name, c)
		}
		rest = rest[size:]
	}
	return string(append(name, f.suffix...))
}

func appendPadded(dst []byte, n, width int) []byte {
	var room [20]byte
	digits := strconv.AppendInt(room[:0], int64(n), 10)
	for range width - len(digits) {
		dst = append(dst, '0')
	}
	return append(dst, digits...)
}
