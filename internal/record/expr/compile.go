package expr

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
)

// A part is a compiled node.
type part struct {
	// eval's result must not be changed. It is valid until the part is evaluated again.
	eval func(*env) *value
	test func(*env) bool // of a condition, which spares it the way through a value
	// kind is what it gives unless that is null, or record.Missing if only a record can tell.
	kind    record.Kind
	literal *value
	items   []part // of a list that is written out
	reads   []int  // in Expr.Reads, of the fields whose value it may give as it is
	at      file.Location
}

// A compiler keeps its first error, and goes on with null.
type compiler struct {
	*Group
	expr         *Expr
	parts, depth int
	at           file.Location // of the node in hand
	err          error
}

func (c *compiler) fail(at file.Location, format string, args ...any) part {
	if c.err == nil {
		c.err = c.expr.mark(at, record.Printable(fmt.Sprintf(format, args...)))
	}
	return literal(value{})
}

func literal(v value) part {
	return part{eval: func(*env) *value { return &v }, kind: v.kind, literal: &v}
}

// computed gives a part room for its result.
func computed(compute func(*env) value) func(*env) *value {
	var result value
	return func(e *env) *value {
		result = compute(e)
		return &result
	}
}

func (c *compiler) part(node ast.Node) part {
	at := node.Location()
	c.depth++
	defer func(outer file.Location) { c.depth, c.at = c.depth-1, outer }(c.at)
	// The parser shares nodes, as in a < b < c, so they are counted as they are visited.
	switch c.parts, c.at = c.parts+1, at; {
	case c.err != nil:
		return literal(value{})
	case c.parts > maxParts:
		return c.fail(at, "the expression has more than %d parts", maxParts)
	case c.depth > maxDepth:
		return c.fail(at, "the expression is more than %d deep; write many values as `x in [a, b, c]`", maxDepth)
	}
	p := c.node(node)
	p.at = at
	return p
}

func (c *compiler) each(nodes []ast.Node) []part {
	parts := make([]part, len(nodes))
	for i, node := range nodes {
		parts[i] = c.part(node)
	}
	return parts
}

func (c *compiler) node(node ast.Node) part {
	if path, at, ok := pathOf(node); ok {
		if strings.Contains(path, ":") {
			path = "field:" + path
		}
		return c.field(Read{Path: path, at: at})
	}
	switch n := node.(type) {
	case *ast.NilNode, *ast.IdentifierNode: // the one name that is no path is null
		return literal(value{})
	case *ast.BoolNode:
		return literal(boolean(n.Value))
	case *ast.IntegerNode:
		return literal(integer(n.Value))
	case *ast.FloatNode:
		d, ok := decimal.Parse([]byte(strings.ReplaceAll(string(c.expr.source[c.at.From:c.at.To]), "_", "")))
		if !ok {
			return c.fail(c.at, "this is not a number of at most %d digits", record.MaxNumberDigits)
		}
		return literal(number(d))
	case *ast.StringNode:
		if !utf8.ValidString(n.Value) {
			return c.fail(c.at, "the string is not valid UTF-8")
		}
		return literal(str([]byte(n.Value)))
	case *ast.ChainNode:
		return c.part(n.Node)
	case *ast.MemberNode:
		return index(c.part(n.Node), c.part(n.Property))
	case *ast.SliceNode:
		return c.slice(n)
	case *ast.UnaryNode:
		return c.unary(n.Operator, c.part(n.Node))
	case *ast.BinaryNode:
		return c.binary(n.Operator, c.part(n.Left), c.part(n.Right))
	case *ast.ConditionalNode:
		return c.conditional(c.part(n.Cond), c.part(n.Exp1), c.part(n.Exp2))
	case *ast.ArrayNode:
		return list(c.each(n.Nodes))
	case *ast.MapNode:
		return c.object(n)
	case *ast.BuiltinNode:
		return c.call(n.Name, n.Arguments)
	case *ast.CallNode:
		if name, ok := n.Callee.(*ast.IdentifierNode); ok {
			return c.call(name.Value, n.Arguments)
		}
		return c.fail(c.at, "values have no methods: write lower(x), not x.lower()")
	}
	return c.fail(c.at, "an expression is one value, made of fields, literals, operators and functions")
}

// pathOf spells a.b[0]["c d"] as the path a.b.0.c d, and says where it starts.
func pathOf(node ast.Node) (path string, at file.Location, ok bool) {
	var names []string
	for range maxDepth {
		switch n := node.(type) {
		case *ast.IdentifierNode:
			names = append(names, n.Value)
			slices.Reverse(names)
			return strings.Join(names, "."), n.Location(), n.Value != "null"
		case *ast.ChainNode:
			node = n.Node
			continue
		case *ast.MemberNode:
			switch property := n.Property.(type) {
			case *ast.StringNode:
				node, names = n.Node, append(names, property.Value)
				continue
			case *ast.IntegerNode:
				node, names = n.Node, append(names, strconv.Itoa(property.Value))
				continue
			}
		}
		break
	}
	return "", at, false
}

func (c *compiler) field(r Read) part {
	if _, err := record.NewScanner(r.Path); err != nil {
		return c.fail(r.at, "%v", err)
	}
	c.expr.Reads = append(c.expr.Reads, r)
	i := c.Path(r.Path)
	f := c.fields[i]
	if f == nil {
		f = &field{path: i}
		c.fields[i] = f
	}
	return part{reads: []int{len(c.expr.Reads) - 1}, eval: f.read}
}

// A field is looked up, and parsed if it is a number, once for a record however often it is mentioned.
type field struct {
	path   int
	record uint64
	value  value
}

func (f *field) read(e *env) *value {
	if f.record != e.record {
		f.record, f.value = e.record, e.of(e.scanner.Value(f.path))
		if f.value.field = f.path + 1; f.value.kind == record.Number {
			f.value.number, _ = decimal.Parse(f.value.text) // one that is too long is refused where it is used
		}
	}
	return &f.value
}

// want refuses a part that can never be of a kind, and notes the fields that must be numbers.
func (c *compiler) want(p part, kind record.Kind) {
	spelled := p.kind == record.String && p.literal == nil // it may spell one
	if kind == record.Number {
		c.numeric(p)
		spelled = spelled || p.kind == record.String && new(env).spellsNumber(p.literal)
	}
	switch {
	case p.kind == kind || p.kind == record.Missing:
	case kind == record.Bool:
		c.fail(p.at, "this is %s, and a condition is needed: compare it with something", p.kind)
	case kind == record.Number && p.kind == record.String && !spelled:
		c.fail(p.at, "this string is not a number; concat(a, b) joins strings")
	case kind == record.Number && !spelled, p.kind == record.Object, p.kind == record.Array:
		c.fail(p.at, "this is %s, and %s is needed", p.kind, kind)
	}
}

// test returns a part as a condition.
func (c *compiler) test(p part) func(*env) bool {
	if c.want(p, record.Bool); p.test != nil {
		return p.test
	}
	return func(e *env) bool { return e.truth(p.eval(e)) }
}

func (c *compiler) numeric(p part) {
	for _, i := range p.reads {
		c.expr.Reads[i].Number = true
	}
}

func (c *compiler) timed(p part) {
	for _, i := range p.reads {
		c.expr.Reads[i].Time = true
	}
}

// either is what is known of a part that gives the value of a or of b.
func either(a, b part, eval func(*env) *value) part {
	p := part{eval: eval, reads: slices.Concat(a.reads, b.reads)}
	if a.kind == b.kind {
		p.kind = a.kind
	}
	return p
}

func (c *compiler) conditional(condition, then, otherwise part) part {
	test := c.test(condition)
	return either(then, otherwise, func(e *env) *value {
		if test(e) {
			return then.eval(e)
		}
		return otherwise.eval(e)
	})
}

// index takes a member or an element, which a negative position counts from the end.
func index(of, key part) part {
	return part{eval: computed(func(e *env) (found value) {
		v, k := of.eval(e), key.eval(e)
		switch {
		case k.null():
		case v.kind == record.Object:
			wanted := e.text(k)
			for name, member := range record.Members(v.text) {
				if string(name) == string(wanted) {
					found = e.of(member)
				}
			}
		case v.kind == record.Array && e.spellsNumber(k):
			n := e.whole(k)
			if n < 0 {
				n += length(v)
			}
			for element := range record.Elements(v.text) {
				if n--; n == -1 {
					return e.of(element)
				}
			}
		}
		return found
	})}
}

func (c *compiler) slice(n *ast.SliceNode) part {
	args := []ast.Node{n.Node, n.From}
	if n.From == nil {
		args[1] = &ast.IntegerNode{}
	}
	if n.To != nil {
		args = append(args, n.To)
	}
	return c.call("substring", args)
}

func list(items []part) part {
	return part{kind: record.Array, items: items, eval: enclose(record.Array, "[]", items, func(int) byte { return ',' })}
}

func (c *compiler) object(n *ast.MapNode) part {
	var items []part
	for _, node := range n.Pairs {
		pair := node.(*ast.PairNode)
		name := c.part(pair.Key)
		if name.literal == nil || name.kind != record.String {
			return c.fail(name.at, "a member's name must be written out")
		}
		items = append(items, name, c.part(pair.Value))
	}
	return part{kind: record.Object, eval: enclose(record.Object, "{}", items, func(i int) byte { return ",:"[i%2] })}
}

// enclose writes the items between brackets, with before(i) ahead of each but the first.
func enclose(kind record.Kind, brackets string, items []part, before func(i int) byte) func(*env) *value {
	var out []byte
	return computed(func(e *env) value {
		out = append(out[:0], brackets[0])
		for i, item := range items {
			if i > 0 {
				out = append(out, before(i))
			}
			v := item.eval(e)
			if out = v.appendJSON(out); !e.room(len(out)) {
				return value{}
			}
		}
		return value{kind: kind, text: e.keep(append(append(e.arena, out...), brackets[1]))}
	})
}
