package expr

import (
	"bytes"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
)

func condition(test func(*env) bool) part {
	return part{kind: record.Bool, test: test, eval: computed(func(e *env) value { return boolean(test(e)) })}
}

// relation is a condition on two values, which is false if either is null.
func relation(a, b part, holds func(e *env, x, y *value) bool) part {
	return condition(func(e *env) bool {
		x, y := a.eval(e), b.eval(e)
		return !x.null() && !y.null() && holds(e, x, y)
	})
}

func (c *compiler) unary(operator string, a part) part {
	if operator == "-" || operator == "+" {
		return c.binary(operator, literal(integer(0)), a)
	}
	test := c.test(a)
	return condition(func(e *env) bool { return !test(e) })
}

func (c *compiler) binary(operator string, a, b part) part {
	switch operator {
	case "+":
		return c.arithmetic(a, b, decimal.Decimal.Add)
	case "-":
		return c.arithmetic(a, b, decimal.Decimal.Sub)
	case "*":
		return c.arithmetic(a, b, decimal.Decimal.Mul)
	case "/":
		return c.arithmetic(a, b, decimal.Decimal.Div)
	case "%":
		return c.arithmetic(a, b, decimal.Decimal.Rem)
	case "&&", "and", "||", "or":
		left, right := c.test(a), c.test(b)
		if operator == "||" || operator == "or" {
			return condition(func(e *env) bool { return left(e) || right(e) })
		}
		return condition(func(e *env) bool { return left(e) && right(e) })
	case "??":
		return c.coalesce(a, b)
	case "==", "!=":
		c.compared(a, b, false)
		want := operator == "=="
		return condition(func(e *env) bool {
			x, y := a.eval(e), b.eval(e)
			return e.equal(x, y) == want
		})
	case "<", "<=", ">", ">=":
		c.compared(a, b, true)
		holds := [3]bool{operator[0] == '<', len(operator) == 2, operator[0] == '>'}
		return relation(a, b, func(e *env, x, y *value) bool { return holds[e.compare(x, y, c.times)+1] })
	case "in":
		return c.membership(a, b)
	case "contains":
		return relation(a, b, func(e *env, x, y *value) bool {
			if x.nested() {
				return e.holds(x, y)
			}
			return bytes.Contains(e.text(x), e.text(y))
		})
	case "startsWith":
		return relation(a, b, func(e *env, x, y *value) bool { return bytes.HasPrefix(e.text(x), e.text(y)) })
	case "endsWith":
		return relation(a, b, func(e *env, x, y *value) bool { return bytes.HasSuffix(e.text(x), e.text(y)) })
	case "matches":
		p := c.pattern(b)
		return relation(a, b, func(e *env, x, _ *value) bool { return p.Match(e.text(x)) })
	}
	return c.fail(c.at, "there is no operator %s", operator)
}

func (c *compiler) arithmetic(a, b part, operate func(x, y decimal.Decimal) (decimal.Decimal, error)) part {
	c.want(a, record.Number)
	c.want(b, record.Number)
	return part{kind: record.Number, eval: computed(func(e *env) value {
		x, y := a.eval(e), b.eval(e)
		if x.null() || y.null() {
			return value{}
		}
		return e.result(operate(e.number(x), e.number(y)))
	})}
}

func (e *env) result(d decimal.Decimal, err error) value {
	if err != nil {
		return e.fail("%w", err)
	} else if d.TooLong() {
		return e.fail("a result has more than %d digits", record.MaxNumberDigits)
	}
	return number(d)
}

func (c *compiler) coalesce(a, b part) part {
	p := either(a, b, func(e *env) *value {
		if v := a.eval(e); !v.null() {
			return v
		}
		return b.eval(e)
	})
	for _, i := range p.reads {
		c.expr.Reads[i].Sure = true
	}
	return p
}

// compared notes the fields that a comparison may read as numbers.
func (c *compiler) compared(a, b part, ordered bool) {
	for _, pair := range [][2]part{{a, b}, {b, a}} {
		this, other := pair[0], pair[1]
		if other.kind == record.Number || ordered && other.kind == record.Missing {
			c.numeric(this)
		}
		if ordered && (this.kind == record.Bool || this.kind == record.Object || this.kind == record.Array) {
			c.fail(this.at, "this is %s, and only numbers, strings and times have an order", this.kind)
		}
	}
}

func (c *compiler) membership(a, in part) part {
	if in.kind != record.Missing && in.kind != record.Array && in.kind != record.Object {
		return c.fail(in.at, `this is %s, and a list is needed, as in ["a", "b"]; for part of a string, write contains`, in.kind)
	}
	if in.items == nil {
		return condition(func(e *env) bool {
			x, list := a.eval(e), in.eval(e)
			return e.holds(list, x)
		})
	}
	// A long list of names is the usual case, and a string equals one only by its bytes.
	names, others := map[string]bool{}, []part{}
	for _, item := range in.items {
		c.compared(a, item, false)
		if item.literal != nil && item.kind == record.String {
			names[string(item.literal.text)] = true
		} else {
			others = append(others, item)
		}
	}
	return condition(func(e *env) bool {
		x, items := a.eval(e), in.items
		if x.kind == record.String {
			if items = others; names[string(x.text)] {
				return true
			}
		}
		for i := range items {
			if y := items[i].eval(e); e.equal(x, y) {
				return true
			}
		}
		return false
	})
}

// holds reports whether v is an element of an array, or names a member of an object.
func (e *env) holds(list, v *value) bool {
	if !list.nested() {
		if !list.null() {
			e.wrongKind(list, "an array")
		}
		return false
	}
	for element := range record.Elements(list.text) {
		if x := e.of(element); e.equal(&x, v) {
			return true
		}
	}
	for name := range record.Members(list.text) {
		if x := str(name); e.equal(&x, v) {
			return true
		}
	}
	return false
}
