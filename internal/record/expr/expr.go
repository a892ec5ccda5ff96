// Package expr is the expressions of --where and --set: expr-lang's grammar, evaluated on
// Millrace's own paths and exact decimals.
//
// Its invariants:
//   - A result depends on the record and its message alone: nothing reads a clock, a file or the network.
//   - Nothing is rounded but a quotient that does not end, and what round is asked to.
//   - What can be known to be wrong without a record is refused when it is compiled.
//   - Time and memory are bounded, by the limits below.
package expr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"

	"github.com/millrace/millrace/internal/record"
)

const (
	maxLength = 64 << 10 // of an expression, in bytes
	maxParts  = 20_000   // names, values, operators and calls
	maxDepth  = 1000     // a || b || c is three deep
	// maxBuiltBytes is the most text that a Group builds for one record.
	maxBuiltBytes = 4 * record.MaxRecordBytes
)

// A Group is expressions that read one scanner. It is not safe for concurrent use.
type Group struct {
	paths     []string
	times     timeReader
	zone      string
	fields    map[int]*field // by index in paths
	patterns  map[string]*pattern
	functions map[string]function
	env       env
}

// NewGroup returns a group whose times are read with a pipeline's --time-format and --timezone.
func NewGroup(timeFormat, zone string) (*Group, error) {
	g := &Group{zone: zone, fields: map[int]*field{}, patterns: map[string]*pattern{}, functions: functions()}
	for _, format := range slices.Compact([]string{timeFormat, ""}) {
		parser, err := record.NewTimeParser(format, zone)
		if err != nil {
			return nil, err
		}
		g.times = append(g.times, parser)
	}
	return g, nil
}

// Path returns the index of a path among [Group.Paths], which it joins if it is new.
func (g *Group) Path(path string) int {
	if i := slices.Index(g.paths, path); i >= 0 {
		return i
	}
	g.paths = append(g.paths, path)
	return len(g.paths) - 1
}

// Share puts another reader's paths first among those of a group that has none yet.
func (g *Group) Share(paths []string) { g.paths = slices.Clone(paths) }

// Paths returns what the group's scanner must be made of.
func (g *Group) Paths() []string { return g.paths }

// Start says that the scanner holds the next record.
func (g *Group) Start(s *record.Scanner) {
	g.env.scanner, g.env.arena, g.env.err = s, g.env.arena[:0], nil
	g.env.record++
}

// An Expr is a compiled expression.
type Expr struct {
	// Reads lists the fields that it reads, once for each mention.
	Reads []Read

	source []rune
	env    *env
	root   part
}

// A Read is one mention of a field.
type Read struct {
	Path string
	// Number says that the value is used as a number.
	Number bool
	// Time says that the value is read as a time, with no format of its own.
	Time bool
	// Given says that the expression may give the value as it is.
	Given bool
	// Sure says that the path is no slip even if records lack it: it is given to field, or has a ??.
	Sure bool

	at file.Location
}

// Compile returns an expression of the group. An error marks the place.
func (g *Group) Compile(text string) (*Expr, error) { return g.compile(text, false) }

// CompileCondition is Compile for an expression that must give true or false.
func (g *Group) CompileCondition(text string) (*Expr, error) { return g.compile(text, true) }

func (g *Group) compile(text string, condition bool) (*Expr, error) {
	switch {
	case len(text) > maxLength:
		return nil, fmt.Errorf("the expression has %d bytes, over the limit of %d", len(text), maxLength)
	case !utf8.ValidString(text):
		return nil, errors.New("the expression is not valid UTF-8")
	case strings.TrimSpace(text) == "":
		return nil, errors.New("the expression is empty")
	}
	x := &Expr{source: []rune(text), env: &g.env}
	tree, err := parser.ParseWithConfig(maskNumbers(text), &conf.Config{MaxNodes: 2 * maxParts})
	if syntax, ok := errors.AsType[*file.Error](err); ok {
		return nil, x.mark(syntax.Location, record.Printable(record.Clip(syntax.Message, 200))+syntaxHint(text))
	} else if err != nil {
		return nil, err
	}
	c := compiler{Group: g, expr: x}
	if x.root = c.part(tree.Node); condition {
		x.root.test = c.test(x.root)
	}
	for _, i := range x.root.reads {
		x.Reads[i].Given = true
	}
	return x, c.err
}

// maskNumbers hides the long numbers that the parser would refuse for not fitting an int64 or a
// float64. The compiler reads every number from the source, and so exactly.
func maskNumbers(text string) string {
	masked := []rune(text)
	tokens, _ := lexer.Lex(file.NewSource(text)) // the parser reports what is wrong
	for _, token := range tokens {
		if _, ok := record.ParseNumeral([]byte(token.Value), record.Plain); ok && token.Is(lexer.Number) && len(token.Value) > 4 {
			copy(masked[token.From:token.To], []rune("0."+strings.Repeat("0", len(token.Value))))
		}
	}
	return string(masked)
}

// syntaxHint names the spelling of what people bring from SQL and from paths.
func syntaxHint(text string) string {
	text = regexp.MustCompile("\"(\\\\.|[^\"\\\\])*\"|'(\\\\.|[^'\\\\])*'|`[^`]*`").ReplaceAllString(text, `""`)
	for _, hint := range [][2]string{
		{`[^=!<>]=[^=]`, "write == to compare"},
		{`<>`, "write != for not equal"},
		{`\b(AND|OR|NOT|IN|IS|LIKE)\b|\bis\b`, "write &&, ||, !, in [...], == null and matches"},
		{`[\pL_]\w*\.\d`, "write items[0] for an array's element"},
		{`\b(header|subject|ce|message):|[\pL_]\w* +[\pL_]|@`, `write field("unit price") or field("header:Tenant") for such a name`},
	} {
		if regexp.MustCompile(hint[0]).MatchString(regexp.MustCompile(`\b(in|and|or|not|contains|matches|startsWith|endsWith)\b`).ReplaceAllString(text, "+")) {
			return "; " + hint[1]
		}
	}
	return ""
}

// Mark returns an error that shows where the expression mentions a field.
func (x *Expr) Mark(r Read, message string) error { return x.mark(r.at, message) }

func (x *Expr) mark(at file.Location, message string) error {
	const around = 60
	place := min(max(at.From, 0), len(x.source))
	from, to := max(place-around, 0), min(place+around, len(x.source))
	line := func(runes []rune) string {
		return record.Printable(strings.NewReplacer("\n", " ", "\r", " ", "\t", " ").Replace(string(runes)))
	}
	before := line(x.source[from:place])
	return fmt.Errorf("%s\n  %s%s\n  %s^", message, before, line(x.source[place:to]), strings.Repeat(" ", utf8.RuneCountInString(before)))
}

// Test evaluates a condition on the group's current record. Here and in Append, an error is the
// reason for the record's dead letter.
func (x *Expr) Test() (bool, error) {
	truth := x.root.test(x.env)
	return truth, x.env.err
}

// Append appends the expression's value for the group's current record, as JSON.
func (x *Expr) Append(dst []byte) ([]byte, error) {
	v := x.root.eval(x.env)
	return v.appendJSON(dst), x.env.err
}

// nearest ends a message about an unknown name.
func nearest(name string, names []string) string {
	near, _ := record.Nearest(name, names)
	return cmp.Or(near, strings.Join(names, ", "))
}
