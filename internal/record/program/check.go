package program

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/expr"
)

// A Use is one mention of a field in an expression.
type Use struct {
	expr.Read
	// Sets is the name that the expression sets, or "" for --where.
	Sets string

	in  *expr.Expr
	set bool // an earlier --set may have made the field
}

// Uses lists the fields that the expressions read, in their order.
func (s Shaping) Uses() (uses []Use, err error) {
	passes, err := compilePasses(&Config{Shaping: s}, nil)
	var names []string
	add := func(x *expr.Expr, sets string) {
		for _, r := range x.Reads {
			uses = append(uses, Use{r, sets, x, slices.ContainsFunc(names, func(name string) bool { return touches(name, r.Path) })})
		}
	}
	for _, p := range passes {
		if p.where != nil {
			add(p.where, "")
		}
		for _, a := range p.sets {
			add(a.value, a.name)
			names = append(names, a.name)
		}
	}
	return uses, err
}

// Misspelt holds the fields that shaping names against some records, each as its step sees them.
// A field that none has is an error if they have one that is spelt much like it, and else a doubt.
func Misspelt(c Config, records []record.Record) (doubts []string, err error) {
	all, selected, dropped := c.Shaping, c.Select, c.Drop
	c.Shaping, c.Select, c.Drop = Shaping{Raw: all.Raw}, nil, nil
	// check looks for paths among the records as c shapes them so far.
	check := func(paths []string, flag func(i int) string, mark func(i int, text string) error) {
		p, compileErr := Compile(c)
		sample, sampleErr := record.NewFieldSample(paths...)
		if err = errors.Join(err, compileErr, sampleErr); err != nil || len(paths) == 0 {
			return
		}
		inArrays := p.sample(sample, records, paths)
		for i := range paths {
			if !sample.Lacking(i) || inArrays[i] && (flag(i) == "--select" || flag(i) == "--drop") || strings.HasPrefix(paths[i], "field:") {
				continue
			}
			problem, slip := sample.Lacks(i)
			switch problem = flag(i) + ": the first records have " + problem; {
			case slip && mark != nil:
				err = mark(i, fmt.Sprintf("%s; if later records have it, write field(%q)", problem, paths[i]))
				return
			case slip || flag(i) == "--unwrap":
				err = fmt.Errorf("%s; if later records have it, write field:%s", problem, paths[i])
				return
			case !slices.Contains(doubts, problem):
				doubts = append(doubts, problem)
			}
		}
	}
	list := func(flag string, paths ...string) {
		check(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "" }), func(int) string { return flag }, nil)
	}
	list("--unwrap", all.Unwrap)
	c.Unwrap = all.Unwrap
	list("--explode", all.Explode)
	c.Explode = all.Explode

	uses, _ := all.Uses()
	uses = slices.DeleteFunc(uses, func(u Use) bool { return u.Sure || u.set })
	var paths []string
	for _, u := range uses {
		paths = append(paths, u.Path)
	}
	check(paths, func(i int) string {
		if uses[i].Sets == "" {
			return "--where"
		}
		return "--set " + record.Printable(uses[i].Sets)
	}, func(i int, text string) error { return uses[i].in.Mark(uses[i].Read, text) })
	c.Set = all.Set
	list("--select", selected...)
	list("--drop", dropped...)
	return doubts, err
}

// sample shows the shaped records to s, and reports which paths lead through the elements of an array.
func (p *Program) sample(s *record.FieldSample, records []record.Record, paths []string) (inArrays []bool) {
	inArrays = make([]bool, len(paths))
	var e editor
	for r := range p.Sample(records) {
		if s.Add(r); s.Complete() {
			break
		}
		for i := range paths {
			if s.Lacking(i) && !inArrays[i] && p.Read(r) == nil {
				_, inArrays[i] = e.keep(nil, p.scanner.JSON(), nil, paths[i:i+1])
			}
		}
	}
	return inArrays
}

// Sample yields the first few of what each record is shaped into, but for those that are filtered.
func (p *Program) Sample(records []record.Record) iter.Seq[*record.Record] {
	const few = 100
	return func(yield func(*record.Record) bool) {
		for i := range records {
			for r := range p.Shape(&records[i]) {
				if r.Element > few {
					break
				} else if r.Skipped == 0 && !yield(r) {
					return
				}
			}
		}
	}
}
