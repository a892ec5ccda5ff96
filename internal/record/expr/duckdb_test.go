//go:build integration

package expr

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
)

var (
	seed        = flag.Uint64("expr.seed", 1, "seed of the expressions and records that are held against DuckDB")
	expressions = flag.Int("expr.count", 200, "how many expressions are held against DuckDB")
)

// A pair is one expression in both languages.
type pair struct{ ours, sql string }

// join fills a pattern of each language with the same parts.
func join(ours, sql string, parts ...pair) pair {
	a, b := make([]any, len(parts)), make([]any, len(parts))
	for i, p := range parts {
		a[i], b[i] = p.ours, p.sql
	}
	return pair{fmt.Sprintf(ours, a...), fmt.Sprintf(sql, b...)}
}

// A generator makes typed expressions. The records have the numbers a and b, a cell c that spells
// a number, and the strings s and t. No string spells a number, and any field may be null or missing.
type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) decimal() string {
	return pick(g, "", "", "-") + pick(g, "0", "1", "2.5", "0.1", "0.125", "10", fmt.Sprint(g.IntN(1000)), fmt.Sprintf("%d.%02d", g.IntN(100), g.IntN(100)))
}

func (g generator) word() string {
	var word strings.Builder
	for range g.IntN(5) {
		word.WriteString(pick(g, "a", "b", "A", " ", "é", "Ж", "日", ",", "ab", `"`, `\`))
	}
	return word.String()
}

func quoted(word string) pair { return pair{fmt.Sprintf("%q", word), "'" + word + "'"} }

func same(text string) pair { return pair{text, text} }

func (g generator) number(depth int) pair {
	if depth == 0 {
		return pick(g, same("a"), same("b"), pair{"number(c)", "c::DECIMAL(9,3)"}, join("(%s)", "(%s)::DECIMAL(9,3)", same(g.decimal())))
	}
	// With one type throughout, which holds every result, DuckDB neither overflows nor rounds.
	return join("%s", "(%s)::DECIMAL(38,9)", g.operation(depth))
}

func (g generator) operation(depth int) pair {
	x, y := g.number(depth-1), g.number(depth-1)
	wide := join("%s", "(%s)::DECIMAL(38,9)", x)
	switch g.IntN(11) {
	case 0:
		return join("(%s + %s)", "(%s + %s)", wide, y)
	case 1:
		return join("(%s - %s)", "(%s - %s)", wide, y)
	case 2:
		return join("(%s * %s)", "(%s * %s)", join("round(%s, 6)", "round(%s, 6)", wide), g.number(0))
	case 3:
		return join("(c * %s)", "(c::DECIMAL(30,3) * %s)", g.number(0))
	case 4: // DuckDB divides in floating point, but multiplies exactly.
		return join("(round(%s, 6) / %s)", "(round(%s, 6) * %s)", wide, pick(g, pair{"8", "0.125"}, pair{"-0.5", "-2"}, pair{"100", "0.01"}))
	case 5:
		return join("(%s %% %s)", "(%s %% %s)", wide, same(pick(g, "7", "0.3", "-2.5")))
	case 6:
		return join("round(%s, %s)", "round(%s, %s)", wide, same(fmt.Sprint(g.IntN(5)-1)))
	case 7:
		return join(pick(g, "abs(%s)", "abs(-%s)"), "abs(%s)", x)
	case 8:
		return join("(%s ?? %s)", "coalesce(%s, %s)", wide, y)
	case 9:
		return join("len(%s)", "length(%s)::DECIMAL(9,3)", g.text(depth-1))
	}
	return join("(%s ? %s : %s)", "(CASE WHEN %s THEN %s ELSE %s END)", g.condition(depth-1), wide, y)
}

func (g generator) text(depth int) pair {
	if depth == 0 {
		return pick(g, same("s"), same("t"), quoted(g.word()))
	}
	x := g.text(depth - 1)
	switch g.IntN(8) {
	case 0:
		name := pick(g, "lower(%s)", "upper(%s)", "trim(%s)")
		return join(name, name, x)
	case 1:
		return join("concat(%s, %s)", "concat(%s, %s)", x, g.text(depth-1))
	case 2:
		from, length := g.IntN(4), g.IntN(4)
		return join("substring(%s, %s)", "substring(%s, %s)", x, pair{fmt.Sprintf("%d, %d", from, from+length), fmt.Sprintf("%d, %d", from+1, length)})
	case 3:
		return join("replace(%s, %s, %s)", "replace(%s, %s, %s)", x, quoted(pick(g, "a", "ab", "é", "")), g.text(0))
	case 4:
		return join("split(%s, %s)[%s]", "string_split(%s, %s)[%s]", x, quoted(pick(g, ",", "a")), pick(g, pair{"0", "1"}, pair{"1", "2"}, same("-1")))
	case 5:
		return join(`concat("#", sha256(%s))`, "concat('#', sha256(%s))", x)
	case 6:
		return join(`capture(%s, "([aA]+)b?")`, "nullif(regexp_extract(%s, '([aA]+)b?', 1), '')", x)
	}
	return join("(%s ?? %s)", "coalesce(%s, %s)", x, g.text(depth-1))
}

func (g generator) condition(depth int) pair {
	operand := pick(g, g.number, g.text)
	switch n := g.IntN(8); {
	case n < 2:
		operator := pick(g, "<", "<=", ">", ">=")
		return join("(%s "+operator+" %s)", "coalesce(%s "+operator+" %s, false)", operand(depth), operand(depth))
	case n == 2:
		return join("(%s %s %s)", "(%s %s %s)", operand(depth), pick(g, pair{"==", "IS NOT DISTINCT FROM"}, pair{"!=", "IS DISTINCT FROM"}), operand(depth))
	case n == 3:
		return join("(%s in [%s, 1, %s])", "coalesce(%s IN (%s, 1, %s), false)", g.number(depth), same(g.decimal()), same(g.decimal()))
	case n == 4 || depth == 0:
		operator := pick(g, pair{"contains", "contains"}, pair{"startsWith", "starts_with"}, pair{"endsWith", "suffix"})
		return join("(%s "+operator.ours+" %s)", "coalesce("+operator.sql+"(%s, %s), false)", g.text(depth), g.text(0))
	case n == 5:
		return join("(!%s)", "(NOT %s)", g.condition(depth-1))
	}
	return join("(%s %s %s)", "(%s %s %s)", g.condition(depth-1), pick(g, pair{"&&", "AND"}, pair{"||", "OR"}), g.condition(depth-1))
}

// record returns one as JSON, and as a row of VALUES.
func (g generator) record() (doc, row string) {
	var members, cells []string
	for _, name := range []string{"a", "b", "c", "s", "t"} {
		v, kind := quoted(g.word()), "VARCHAR"
		if name < "c" {
			v, kind = same(g.decimal()), "DECIMAL(9,3)"
		} else if name == "c" {
			v = quoted(g.decimal())
		}
		if g.IntN(8) == 0 {
			v = same("null")
		}
		if cells = append(cells, "("+v.sql+")::"+kind); v.ours != "null" || g.IntN(2) == 0 {
			members = append(members, fmt.Sprintf("%q:%s", name, v.ours))
		}
	}
	return "{" + strings.Join(members, ",") + "}", strings.Join(cells, ", ")
}

// agree holds our JSON against DuckDB's text: numbers by their exact value.
func agree(ours string, theirs *string) bool {
	if ours == "null" || theirs == nil {
		return ours == "null" && theirs == nil
	}
	var text string
	if json.Unmarshal([]byte(ours), &text) == nil {
		return text == *theirs
	}
	x, xOK := new(big.Rat).SetString(ours)
	y, yOK := new(big.Rat).SetString(*theirs)
	return xOK && yOK && x.Cmp(y) == 0 || ours == *theirs
}

func TestExpressionsAgreeWithDuckDB(t *testing.T) {
	t.Parallel()
	const records = 25
	g := generator{rand.New(rand.NewPCG(*seed, 0))}
	docs, rows := make([]string, records), make([]string, records)
	for i := range docs {
		docs[i], rows[i] = g.record()
		rows[i] = fmt.Sprintf("(%d, %s)", i, rows[i])
	}
	script := "CREATE TABLE r AS FROM (VALUES " + strings.Join(rows, ", ") + ") v(i, a, b, c, s, t);\n"
	pairs := make([]pair, *expressions)
	for i := range pairs {
		pairs[i] = pick(g, g.number, g.text, g.condition)(1 + g.IntN(3))
		script += "SELECT (" + pairs[i].sql + ")::VARCHAR AS v FROM r ORDER BY i;\n"
	}
	var stderr bytes.Buffer
	duckdb := exec.CommandContext(t.Context(), "duckdb", "-json", "-bail")
	duckdb.Stdin, duckdb.Stderr = strings.NewReader(script), &stderr
	out, err := duckdb.Output()
	if err != nil {
		t.Fatalf("duckdb: %v: %s", err, &stderr)
	}
	answers := json.NewDecoder(bytes.NewReader(out))
	for _, p := range pairs {
		var want []struct{ V *string }
		if err := answers.Decode(&want); err != nil || len(want) != records {
			t.Fatalf("%s gave %d rows: %v", p.sql, len(want), err)
		}
		for i, doc := range docs {
			if got, _, err := evaluate(p.ours, doc); err != nil || !agree(got, want[i].V) {
				theirs, _ := json.Marshal(want[i].V)
				t.Errorf("seed %d: on %s\n%s is %s, %v\n%s is %s", *seed, doc, p.ours, got, err, p.sql, theirs)
				break
			}
		}
	}
}
