package program

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/expr"
)

// A pass is the expressions that one scan of a record serves. A new pass begins where one reads or
// sets what an earlier one has set.
type pass struct {
	group   *expr.Group
	scanner *record.Scanner
	where   *expr.Expr
	sets    []assignment
	docs    [2][]byte // each set writes the one from the other
	added   int       // where the comma is, if the sets have only added members after the last
}

// An assignment is one --set.
type assignment struct {
	name   string
	inData string // the same name in a CloudEvent's data
	member []byte // `"name":`
	value  *expr.Expr
	// holders are the scanner's indexes of the name and then of each shorter start of it.
	holders []int
}

// cutAssignment parts NAME=EXPR.
func cutAssignment(text string) (name, value string, err error) {
	name, value, found := strings.Cut(text, "=")
	if !found || strings.HasPrefix(value, "=") {
		return "", "", fmt.Errorf("--set %.60q: write NAME=EXPRESSION, as in 'total=price * quantity'", text)
	}
	name, err = bodyPath("set", name)
	return name, value, err
}

// bodyPath returns a path that must lead into the record's body, without its "field:".
func bodyPath(flag, path string) (string, error) {
	path = strings.TrimSpace(path)
	if _, err := record.NewScanner(path); err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	name, ok := record.MemberName(path)
	if !ok {
		return "", fmt.Errorf("--%s takes the record's own fields, and `%s` is none: --set 'NAME=field(%q)' makes one of it", flag, path, path)
	}
	return name, nil
}

// touches reports whether setting one path may change what is at another, also in a CloudEvent.
func touches(set, read string) bool {
	name, inBody := record.MemberName(read)
	if attribute, ok := strings.CutPrefix(read, "ce:"); ok {
		name, inBody = strings.ToLower(attribute), true
	}
	first := func(path string) string {
		name, _, _ := strings.Cut(strings.TrimPrefix(path, "data."), ".")
		return name
	}
	return inBody && (first(set) == first(name) || slices.Contains([]string{"data", "data_base64", "specversion"}, set) || name == "data")
}

// compilePasses compiles --where and every --set. The first pass's scanner starts with the shared paths.
func compilePasses(c *Config, shared []string) (passes []*pass, err error) {
	var p *pass
	next := func() error {
		group, err := expr.NewGroup(c.TimeFormat, c.Timezone)
		if err == nil && p == nil {
			group.Share(shared)
		}
		p = &pass{group: group}
		passes = append(passes, p)
		return err
	}
	if c.Where != "" {
		if err := next(); err != nil {
			return nil, err
		}
		if p.where, err = p.group.CompileCondition(c.Where); err != nil {
			return nil, fmt.Errorf("--where: %w", err)
		}
	}
	for _, text := range c.Set {
		name, value, err := cutAssignment(text)
		if err != nil {
			return nil, err
		}
		reads, err := readsOf(value)
		if err != nil {
			return nil, fmt.Errorf("--set %s: %w", record.Printable(name), err)
		}
		// A nested name is put in by its place in the scanned record, so it is the first of its pass.
		if p == nil || len(p.sets) > 0 && strings.Contains(name, ".") || slices.ContainsFunc(p.sets, func(earlier assignment) bool {
			return touches(earlier.name, "field:"+name) || slices.ContainsFunc(reads, func(r expr.Read) bool { return touches(earlier.name, r.Path) })
		}) {
			if err := next(); err != nil {
				return nil, err
			}
		}
		a := assignment{name: name, inData: "data." + name, member: appendName(nil, []byte(name))}
		for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '.') {
			a.holders = append(a.holders, p.group.Path("field:"+name[:end]))
		}
		if a.value, err = p.group.Compile(value); err != nil {
			return nil, err
		}
		p.sets = append(p.sets, a)
	}
	for _, p := range passes {
		if p.scanner, err = record.NewScanner(p.group.Paths()...); err != nil {
			return nil, err
		}
	}
	return passes, nil
}

func readsOf(text string) ([]expr.Read, error) {
	group, err := expr.NewGroup("", "")
	if err != nil {
		return nil, err
	}
	x, err := group.Compile(text)
	if err != nil {
		return nil, err
	}
	return x.Reads, nil
}

// run returns the record with the pass's fields set, or nil if it sets none.
func (p *pass) run(s *shaper, r *record.Record) (doc []byte, keep bool, err error) {
	if len(p.sets) == 0 {
		err = p.scanner.Scan(r)
	} else {
		doc, err = p.scanner.Open(r)
	}
	if err != nil {
		return nil, false, err
	}
	if p.group.Start(p.scanner); p.where != nil {
		if keep, err := p.where.Test(); err != nil {
			return nil, false, fmt.Errorf("--where: %w", err)
		} else if !keep {
			return nil, false, nil
		}
	}
	if p.added = len(doc) - 1; doc != nil && (doc[p.added-1] <= ' ' || doc[p.added-1] == '{') {
		p.added = 0
	}
	for i := range p.sets {
		a, out := &p.sets[i], &p.docs[i%2]
		if start, end, _ := p.scanner.Span(a.holders[0]); start != end || strings.Contains(a.name, ".") {
			p.added = 0
		}
		if s.value, err = a.value.Append(s.value[:0]); err == nil {
			*out, err = a.put((*out)[:0], doc, p, s)
		}
		if doc = *out; err == nil && len(doc) > record.MaxRecordBytes {
			err = fmt.Errorf("the record grows to more than %d bytes", record.MaxRecordBytes)
		}
		if err != nil {
			return nil, false, fmt.Errorf("--set `%s`: %w", a.name, err)
		}
	}
	return doc, true, nil
}

// put appends doc with s.value under the assignment's name, making the objects on the way to it.
func (a *assignment) put(dst, doc []byte, p *pass, s *shaper) ([]byte, error) {
	if p.added > 0 {
		return append(append(append(append(append(dst, doc[:len(doc)-1]...), ','), a.member...), s.value...), '}'), nil
	}
	scanner := p.scanner
	start, end, rest := 0, len(doc), a.name // the deepest value on the way, and the path from there
	for depth, holder := range a.holders {
		from, to, inData := scanner.Span(holder)
		if from == to {
			continue
		}
		if depth == 0 {
			path := [1]string{a.name}
			if inData {
				path[0] = a.inData
			}
			return s.editor.replace(dst, record.Value{Kind: record.Object, Raw: doc}, path[:], s.value), nil
		}
		held := scanner.Path(holder)[len("field:"):]
		if kind := scanner.Value(holder).Kind; kind != record.Object && kind != record.Null {
			return dst, fmt.Errorf("field `%s` is %s, not an object", held, kind)
		}
		start, end, rest = from, to, a.name[len(held)+1:]
		break
	}
	if doc[start] != '{' {
		dst = append(append(dst, doc[:start]...), '{')
	} else if dst = append(dst, bytes.TrimRight(doc[:end-1], " \t")...); dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	opened := 0
	for name := range strings.SplitSeq(rest, ".") {
		if opened++; opened > 1 {
			dst = append(dst, '{')
		}
		dst = append(record.AppendString(dst, name), ':')
	}
	for dst = append(dst, s.value...); opened > 0; opened-- {
		dst = append(dst, '}')
	}
	return append(dst, doc[end:]...), nil
}
