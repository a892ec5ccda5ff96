package expr

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

const sample = `{"fare":12.50,"tip":"2.25","kind":"card","big":18446744073709551615,"none":null,"yes":true,"cell":"TRUE","unit price":3,` +
	`"name":" Zoë\tA ","tags":["a",2,null],"user":{"id":7,"geo":{"x":1}},"at":"2026-03-04 10:15:30.5","text":"{\"a\":\n[1,2]}","na":"n/a","code":"007"}`

// evaluate gives an expression's JSON on a record, or the stage at which it failed and why.
func evaluate(text, doc string) (result string, compiled bool, err error) {
	g, err := NewGroup("", "Europe/Paris")
	if err != nil {
		return "", false, err
	}
	x, err := g.Compile(text)
	if err != nil {
		return "", false, err
	}
	s, err := record.NewScanner(g.Paths()...)
	if err != nil {
		return "", false, err
	}
	m := &record.Message{Seq: 41, Subject: "in.eu", Time: time.Unix(86400, 0), Header: map[string][]string{"Tenant": {"acme"}}}
	if err := s.Scan(&record.Record{Msg: m, Data: []byte(doc)}); err != nil {
		return "", true, err
	}
	g.Start(s)
	out, err := x.Append(nil)
	return string(out), true, err
}

var results = map[string]string{
	`(fare + tip) * 1.2`: `17.7`, `0.1 + 0.2 == 0.3`: `true`, `big + 1`: `18446744073709551616`, `big == 18446744073709551615`: `true`,
	`1 / 3`: `0.3333333333333333333333333333333333`, `7 / 2`: `3.5`, `-7 % 2`: `-1`, `1e3 + 1_000 + 0x10`: `2016`, `0.1234567890123456789012 * 1`: `0.1234567890123456789012`,
	`9223372036854775807 * -2`: `-18446744073709551614`, `-0.05 * 1`: `-0.05`, `fare`: `12.50`, `-fare`: `-12.5`,
	`missing + 1`: `null`, `none < 1`: `false`, `none >= none`: `false`, `missing == null`: `true`, `none == 0`: `false`, `none != ""`: `true`, `!missing`: `true`,
	`"10" > "9"`: `true`, `"10" > "9a"`: `false`, `code == "7"`: `false`, `code == 7`: `true`, `na == 7`: `false`, `1 < 2 < 3`: `true`,
	`cell && yes`: `true`, `cell == true`: `true`, `false && na > 1`: `false`, `missing ?? none ?? 4`: `4`, `yes ? 1 : 1 / 0`: `1`,
	`kind in ["cash", "card"]`: `true`, `code in [7]`: `true`, `7 in ["7.0"]`: `true`, `kind not in ["card"]`: `false`, `2 in tags`: `true`, `"id" in user`: `true`, `1 in missing`: `false`,
	`kind contains "ar"`: `true`, `tags contains "a"`: `true`, `kind startsWith "c" && kind endsWith "d"`: `true`, `kind matches "^c.*d$"`: `true`, `missing contains ""`: `false`,
	`tags == ["a", 2.0, null]`: `true`, `user == {"geo": {"x": 1}, "id": 7}`: `true`, `tags == []`: `false`,
	`user.geo.x + user["id"] + tags[1]`: `10`, `tags[-3]`: `"a"`, `tags[-4]`: `null`, `user?.no?.x`: `null`, `{"a": [fare, kind]}`: `{"a":[12.50,"card"]}`,
	`field("unit price")`: `3`, `field("header:tenant")`: `"acme"`, `field("subject:2")`: `"eu"`, `field("message:sequence") + 1`: `42`, `field("message:time")`: `"1970-01-02T00:00:00Z"`,
	`upper(trim(name))`: `"ZOË\tA"`, `lower(missing)`: `null`, `trim(code, "0")`: `"7"`, `concat(kind, "-", none, 1 + 1, yes)`: `"card-2true"`,
	`substring(name, 1, 4)`: `"Zoë"`, `substring(kind, -2)`: `"rd"`, `substring(kind, 3, 1)`: `""`, `kind[:2]`: `"ca"`, `split("a,b", ",")`: `["a","b"]`, `split("a,b", ",")[1]`: `"b"`,
	`replace(kind, "a", "\"")`: `"c\"rd"`, `[len(name), len(tags), len(user)]`: `[7,3,2]`, `[round(2.5), round(-2.5), round(1.005, 2), round(1250, -2), abs(-1.5)]`: `[3,-3,1.01,1300,1.5]`,
	`number(code)`: `7`, `string(fare)`: `"12.50"`, `string(tags)`: `"[\"a\",2,null]"`, `sha256("abc")`: `"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"`,
	`json(text)`: `{"a":[1,2]}`, `json(text).a[1]`: `2`, `capture(at, "(\\d+):(?P<m>\\d+)")`: `"10"`, `capture(at, "(\\d+):(?P<m>\\d+)", "m")`: `"15"`, `capture(at, "x")`: `null`,
	`time(at)`: `"2026-03-04T09:15:30.5Z"`, `time("04/03/2026", "%d/%m/%Y", "UTC")`: `"2026-03-04T00:00:00Z"`, `time(at) - time("2026-03-04T09:15:00Z")`: `30.5`,
	`time(at) > "2026-03-04T09:15:30Z"`: `true`, `format_time(at, "%F %H", "Asia/Tokyo")`: `"2026-03-04 18"`, `format_time(time(1772619330), "%Y")`: `"2026"`,
}

func TestResults(t *testing.T) {
	for text, want := range results {
		if got, _, err := evaluate(text, sample); got != want || err != nil {
			t.Errorf("%s is %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestARecordOnWhichItFailsGetsAReason(t *testing.T) {
	for text, want := range map[string]string{
		`na * 2`: "field `na`: \"n/a\" is not a number", `na > 1`: "is not a number", `kind + name`: "is not a number", `user + 1`: "an object, not a number",
		`fare / (fare - 12.5)`: "division by zero", `1 % 0`: "division by zero", `kind && yes`: "not true or false", `lower(tags)`: "an array, not a string",
		`json(kind)`: "field `kind`: invalid JSON", `time(kind)`: "is not a time", `1 in kind`: "not an array", `substring(kind, fare)`: "whole number",
		`format_time(name, "%F")`: "give its form with the format argument of time()",
		`1e300 * 1e300`:           "more than 400 digits",
		strings.Repeat("replace(", 6) + `"x"` + strings.Repeat(`, "x", "`+strings.Repeat("x", 100)+`")`, 6): "more than 64 MiB",
	} {
		if got, compiled, err := evaluate(text, sample); !compiled || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s is %.80s, %v; want %s", text, got, err, want)
		}
	}
}

func TestAWrongExpressionIsRefusedAtItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		`1 + lowr(kind)`: "no function lowr; use lower\n  1 + lowr(kind)\n      ^", `"é" == é +`: "\n  \"é\" == é +\n           ^",
		`kind = "a"`: "write == to compare", `a > 1 AND b`: "write &&", `items.0.sku`: "items[0]", `unit price > 1`: `field("unit price")`,
		`kind + "-"`: "concat(a, b) joins strings", `round()`: "write round(n[, places])", `kind matches "("`: "missing closing )", `kind matches name`: "in quotes",
		`capture(kind, "(a)", 2)`: "no such group", `now()`: "no function now", `kind.lower()`: "no methods", `let x = 1; x`: "one value", `2 ** 3`: "no operator **",
		`fare + 1 && yes`: "a condition is needed", `kind in "abc"`: "a list is needed", `field("subject:x")`: "subject:1", `time(at, "%H")`: "strftime", `format_time(at, "%F", "Mars")`: "not a known zone",
		` `: "is empty", `"` + strings.Repeat("x", maxLength) + `"`: "over the limit", strings.Repeat("-(", 2*maxDepth) + "1" + strings.Repeat(")", 2*maxDepth): "deep",
		strings.Repeat("(", 100) + "a" + strings.Repeat(" ?: b)", 100): "parts", strings.Repeat("(", 30_000): "nesting",
	} {
		if got, compiled, err := evaluate(text, sample); compiled || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s is %.80s, %.300v; want %s", text, got, err, want)
		}
	}
}

// FuzzExpression holds that nothing panics, and that a result is valid JSON.
func FuzzExpression(f *testing.F) {
	for text := range results {
		f.Add(text, sample)
	}
	f.Fuzz(func(t *testing.T, text, doc string) {
		got, _, err := evaluate(text, doc)
		if err == nil && (!json.Valid([]byte(got)) || !utf8.ValidString(got)) {
			t.Fatalf("%q of %q is %q", text, doc, got)
		}
	})
}
