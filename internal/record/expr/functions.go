package expr

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/itchyny/timefmt-go"

	"github.com/millrace/millrace/internal/record"
)

// A body computes a function of its arguments' values.
type body func(e *env, args []value) value

// A function gives null if an argument is null, unless it takes nulls.
type function struct {
	usage string
	// takes has a letter for each argument: s for a string, n for a number, and a for anything.
	takes    string
	optional int // of the last arguments; -1 if the last may be repeated
	gives    record.Kind
	nulls    bool
	body     body
	// bind makes the body of a function that prepares its literal arguments.
	bind func(c *compiler, args []part) body
}

func functions() map[string]function {
	const text, num = record.String, record.Number
	return map[string]function{
		"field":       {usage: `field("path")`, takes: "s"},
		"lower":       {usage: "lower(s)", takes: "s", gives: text, body: mapRunes(unicode.ToLower)},
		"upper":       {usage: "upper(s)", takes: "s", gives: text, body: mapRunes(unicode.ToUpper)},
		"trim":        {usage: "trim(s[, characters])", takes: "ss", optional: 1, gives: text, body: trim},
		"concat":      {usage: "concat(a, b, ...)", takes: "s", optional: -1, gives: text, nulls: true, body: concat},
		"substring":   {usage: "substring(s, from[, to])", takes: "snn", optional: 1, gives: text, body: substring},
		"split":       {usage: "split(s, separator)", takes: "ss", gives: record.Array, body: split},
		"replace":     {usage: "replace(s, old, new)", takes: "sss", gives: text, body: replace},
		"len":         {usage: "len(x)", takes: "a", gives: num, body: size},
		"round":       {usage: "round(n[, places])", takes: "nn", optional: 1, gives: num, body: round},
		"abs":         {usage: "abs(n)", takes: "n", gives: num, body: abs},
		"number":      {usage: "number(x)", takes: "n", gives: num, body: func(e *env, args []value) value { return number(e.number(&args[0])) }},
		"string":      {usage: "string(x)", takes: "a", gives: text, body: toString},
		"sha256":      {usage: "sha256(s)", takes: "s", gives: text, body: hash},
		"json":        {usage: "json(s)", takes: "a", body: parseJSON},
		"time":        {usage: `time(x[, "format"[, "zone"]])`, takes: "sss", optional: 2, gives: text, bind: bindTime},
		"format_time": {usage: `format_time(x, "format"[, "zone"])`, takes: "sss", optional: 1, gives: text, bind: bindFormatTime},
		"capture":     {usage: `capture(s, "pattern"[, group])`, takes: "sss", optional: 1, gives: text, bind: bindCapture},
	}
}

func (c *compiler) call(name string, nodes []ast.Node) part {
	f, known := c.functions[name]
	if !known {
		return c.fail(c.at, "there is no function %.50s; use %s", name, nearest(name, slices.Sorted(maps.Keys(c.functions))))
	}
	if len(nodes) < len(f.takes)-max(f.optional, 0) || f.optional >= 0 && len(nodes) > len(f.takes) {
		return c.fail(c.at, "wrong number of arguments: write %s", f.usage)
	}
	args := c.each(nodes)
	if name == "field" {
		return c.field(Read{Path: c.written(args[0]), Sure: true, at: c.at})
	}
	for i, arg := range args {
		switch f.takes[min(i, len(f.takes)-1)] {
		case 's':
			c.want(arg, record.String)
		case 'n':
			c.want(arg, record.Number)
		}
	}
	if f.bind != nil {
		f.body = f.bind(c, args)
	}
	values := make([]value, len(args))
	p := part{kind: f.gives, eval: computed(func(e *env) value {
		null := false
		for i := range args {
			values[i] = *args[i].eval(e)
			null = null || values[i].null()
		}
		if e.err != nil || null && !f.nulls {
			return value{}
		}
		return f.body(e, values)
	})}
	if name == "trim" {
		p.reads = args[0].reads
	}
	return p
}

// written returns an argument that must be a string literal.
func (c *compiler) written(p part) string {
	if p.literal == nil || p.kind != record.String {
		c.fail(p.at, "this must be a string in quotes")
		return ""
	}
	return string(p.literal.text)
}

func mapRunes(change func(rune) rune) body {
	var ascii [utf8.RuneSelf]byte
	for c := range ascii {
		ascii[c] = byte(change(rune(c)))
	}
	return func(e *env, args []value) value {
		text := e.text(&args[0])
		out := e.arena
		for _, r := range string(text) {
			if r < utf8.RuneSelf {
				out = append(out, ascii[r])
			} else {
				out = utf8.AppendRune(out, change(r))
			}
		}
		return str(e.keep(out))
	}
}

func trim(e *env, args []value) value {
	v := str(e.text(&args[0]))
	if len(args) > 1 {
		v.text = bytes.Trim(v.text, string(e.text(&args[1])))
	} else {
		v.text = bytes.TrimSpace(v.text)
	}
	if args[0].kind == record.String {
		v.field = args[0].field // still its column's number
	}
	return v
}

// concat leaves out a null, as SQL's does.
func concat(e *env, args []value) value {
	total := 0
	for i := range args {
		if args[i].text = e.text(&args[i]); args[i].null() {
			args[i].text = nil
		}
		total += len(args[i].text)
	}
	if !e.room(total) {
		return value{}
	}
	out := e.arena
	for i := range args {
		out = append(out, args[i].text...)
	}
	return str(e.keep(out))
}

// substring counts characters from 0, or from the end if negative, and stops before to.
func substring(e *env, args []value) value {
	text := e.text(&args[0])
	offset := func(v *value) (i int) {
		n := e.whole(v)
		if n < 0 {
			n += utf8.RuneCount(text)
		}
		for ; n > 0 && i < len(text); n-- {
			_, size := utf8.DecodeRune(text[i:])
			i += size
		}
		return i
	}
	from, to := offset(&args[1]), len(text)
	if len(args) > 2 {
		to = max(offset(&args[2]), from)
	}
	return str(text[from:to])
}

func split(e *env, args []value) value {
	text, separator := e.text(&args[0]), e.text(&args[1])
	out, before := append(e.arena, '['), ""
	for piece := range bytes.SplitSeq(text, separator) {
		out, before = record.AppendString(append(out, before...), piece), ","
	}
	return value{kind: record.Array, text: e.keep(append(out, ']'))}
}

func replace(e *env, args []value) value {
	text, old, with := e.text(&args[0]), e.text(&args[1]), e.text(&args[2])
	if len(old) == 0 {
		return str(text)
	} else if !e.room(len(text) + bytes.Count(text, old)*len(with)) {
		return value{}
	}
	out, before := e.arena, []byte(nil)
	for piece := range bytes.SplitSeq(text, old) {
		out, before = append(append(out, before...), piece...), with
	}
	return str(e.keep(out))
}

func size(e *env, args []value) value {
	if args[0].nested() {
		return integer(length(&args[0]))
	}
	return integer(utf8.RuneCount(e.text(&args[0])))
}

// length counts an array's elements or an object's members.
func length(v *value) (n int) {
	for range record.Elements(v.text) {
		n++
	}
	for range record.Members(v.text) {
		n++
	}
	return n
}

func round(e *env, args []value) value {
	places := 0
	if len(args) > 1 {
		places = e.whole(&args[1])
	}
	return e.result(e.number(&args[0]).Round(places))
}

func abs(e *env, args []value) value {
	d := e.number(&args[0])
	if d.Sign() < 0 {
		d = d.Neg()
	}
	return number(d)
}

func toString(e *env, args []value) value {
	if args[0].nested() {
		return str(args[0].text)
	}
	return str(e.text(&args[0]))
}

func hash(e *env, args []value) value {
	sum := sha256.Sum256(e.text(&args[0]))
	return str(e.keep(hex.AppendEncode(e.arena, sum[:])))
}

// parseJSON leaves a value that is no string as it is: it is parsed already.
func parseJSON(e *env, args []value) value {
	if args[0].kind != record.String {
		return args[0]
	}
	v, err := record.ParseValue(args[0].text)
	if err != nil {
		e.refuse(&args[0], err)
		return value{}
	}
	return e.of(v)
}

func bindTime(c *compiler, args []part) body {
	times, zone := c.times, c.zone
	if len(args) > 2 {
		zone = c.written(args[2])
	}
	if len(args) == 1 {
		c.timed(args[0])
	} else {
		parser, err := record.NewTimeParser(c.written(args[1]), zone)
		if times = (timeReader{parser}); err != nil {
			c.fail(c.at, "%s", strings.NewReplacer("--time-format", "the format", "--timezone", "the zone").Replace(err.Error()))
		}
	}
	return func(e *env, args []value) value { return e.timeValue(times.read(e, &args[0])) }
}

func bindFormatTime(c *compiler, args []part) body {
	c.timed(args[0])
	format, zone := c.written(args[1]), time.UTC
	if !strings.Contains(format, "%") {
		c.fail(args[1].at, "the format must be in strftime style, such as %q", "%Y-%m-%d %H:%M")
	}
	if len(args) > 2 {
		var err error
		if zone, err = record.LoadZone("timezone", c.written(args[2])); err != nil {
			c.fail(args[2].at, "%s", strings.TrimPrefix(err.Error(), "--timezone "))
		}
	}
	return func(e *env, args []value) value {
		t := c.times.read(e, &args[0])
		return str(e.keep(timefmt.AppendFormat(e.arena, t.In(zone), format)))
	}
}

// A pattern remembers its last match, since a line is usually taken apart by several captures.
type pattern struct {
	*regexp.Regexp
	text  []byte
	match []int
}

func (c *compiler) pattern(p part) *pattern {
	source := c.written(p)
	if c.patterns[source] == nil {
		compiled, err := regexp.Compile(source)
		if err != nil {
			c.fail(p.at, "%.200s", err)
			compiled = regexp.MustCompile("")
		}
		c.patterns[source] = &pattern{Regexp: compiled, match: compiled.FindSubmatchIndex(nil)}
	}
	return c.patterns[source]
}

func bindCapture(c *compiler, args []part) body {
	p := c.pattern(args[1])
	group := min(p.NumSubexp(), 1)
	if len(args) > 2 {
		if group = -1; args[2].kind == record.String {
			group = p.SubexpIndex(c.written(args[2]))
		} else if args[2].literal != nil && args[2].kind == record.Number {
			if n, ok := args[2].literal.number.Int(); ok {
				group = int(n)
			}
		}
		if group < 0 || group > p.NumSubexp() {
			c.fail(args[2].at, "the pattern has no such group; it has %d", p.NumSubexp())
		}
	}
	return func(e *env, args []value) value {
		text := e.text(&args[0])
		if !bytes.Equal(text, p.text) {
			p.text, p.match = append(p.text[:0], text...), p.FindSubmatchIndex(text)
		}
		if p.match == nil || p.match[2*group] < 0 {
			return value{}
		}
		return str(text[p.match[2*group]:p.match[2*group+1]])
	}
}
