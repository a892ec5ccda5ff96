package format

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestCells(t *testing.T) {
	for _, c := range []struct{ kind, value, csv, parquet string }{
		{"int", `-9223372036854775808`, "-9223372036854775808", "-9223372036854775808"},
		{"int", `1.2e3`, "1200", "1200"},
		{"int", `"007"`, "7", "7"},
		{"int", `null`, "", "<null>"},
		{"float", `-2.5`, "-2.5", "-2.5"},
		{"bool", `"TRUE"`, "true", "true"},
		{"bool", `false`, "false", "false"},
		{"decimal(9,2)", `-0.1`, "-0.10", "-10"},
		{"decimal(38,2)", `"-0.01"`, "-0.01", strings.Repeat("f", 32)},
		{"timestamp", `"1970-01-01T01:00:01.5+01:00"`, "1970-01-01T00:00:01.5Z", "1500000"},
		{"string", `"caf\u00e9, \"x\""`, `café, "x"`, `café, "x"`},
		{"string", `""`, "", ""},
		{"string", `12.50`, "12.50", "12.50"},
		{"json", `"a"`, `"a"`, `"a"`},
		{"json", "{\n  \"b\": [1,\r\n 2]\n}", `{"b": [1,2]}`, `{"b": [1,2]}`},
	} {
		for name, want := range map[string][]string{CSV: {"a|_extra", c.csv + "|"}, Parquet: {c.parquet + "|<null>"}} {
			f := must(New(Config{Format: name, Columns: "a:" + c.kind}))
			if got := rowsOf(t, f, fileOf(t, f, `{"a":`+c.value+`}`)); !cmp.Equal(got, want) {
				t.Errorf("%s as %s in %s: got %q, want %q", c.value, c.kind, name, got, want)
			}
		}
	}
}

func TestValueThatDoesNotFitNamesItsField(t *testing.T) {
	for kind, values := range map[string][]string{
		"int":          {`1.5`, `9223372036854775808`, `1e999999999999`, `"x"`, `true`, `[]`},
		"float":        {`1e999`, `"NaN"`, `{}`},
		"bool":         {`2`, `"maybe"`},
		"decimal(4,2)": {`100`, `0.001`},
		"timestamp":    {`"03/04/2026"`, `true`},
	} {
		for _, name := range []string{CSV, Parquet} {
			e := newEncoder(must(New(Config{Format: name, Columns: "ok,amount:" + kind})))
			for _, value := range values {
				row, err := encode(e, []byte("before"), `{"ok":"x","amount":`+value+`}`)
				if err == nil || !strings.Contains(err.Error(), "`amount`") || string(row) != "before" {
					t.Errorf("%s as %s in %s: got %q, %v", value, kind, name, row, err)
				}
			}
		}
	}
}

func TestFieldsWithNoColumnAreKept(t *testing.T) {
	f := must(New(Config{Format: CSV, Columns: "a,geo.city,subject:2:string"}))
	got := rowsOf(t, f, fileOf(t, f, `{"a":1}`, `{ "a": 1 }`, `{"geo.city":"Oslo"}`,
		`{"geo":{"city":"Oslo","zip":1},"a":2,"_extra":3,"q\"\n":null}`,
		`{"specversion":"1.0","id":"7","data":{"a":5}}`))
	want := []string{"a|geo.city|subject:2|_extra", "1||eu|", "1||eu|", "|Oslo|eu|",
		`2|Oslo|eu|{"geo":{"city":"Oslo","zip":1},"_extra":3,"q\"\u000a":null}`,
		`5||eu|{"specversion":"1.0","id":"7","data":{"a":5}}`}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestFormulasStayText(t *testing.T) {
	guarded, kept := must(New(Config{Format: CSV, Columns: "=a"})), must(New(Config{Format: CSV, Columns: "=a", KeepFormulas: true}))
	for cell, mark := range map[string]string{
		"=1+1": "'", "+1": "'", "@SUM(A1)": "'", "-1+1": "'", "-A1": "'", "\t=1": "'", " =1": "'", "-e1": "'",
		"-5": "", "-1.5e-3": "", "-1.234,50": "", "a=b": "",
	} {
		body := fmt.Sprintf(`{"=a":%q}`, cell)
		if got := rowsOf(t, guarded, fileOf(t, guarded, body)); !cmp.Equal(got, []string{"'=a|_extra", mark + cell + "|"}) {
			t.Errorf("guarded %q: %q", cell, got)
		}
		if got := rowsOf(t, kept, fileOf(t, kept, body)); !cmp.Equal(got, []string{"=a|_extra", cell + "|"}) {
			t.Errorf("kept %q: %q", cell, got)
		}
	}
}

func TestASignedNumberIsNoFormula(t *testing.T) {
	f := must(New(Config{Format: CSV, Columns: "a", Version: Version2}))
	got := rowsOf(t, f, fileOf(t, f, `{"a":"+3.5"}`, `{"a":"+1e3"}`, `{"a":"+1+1"}`, `{"a":"+A1"}`))
	if want := []string{"a|_extra", "+3.5|", "+1e3|", "'+1+1|", "'+A1|"}; !cmp.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInference(t *testing.T) {
	var in Inference
	if got := must(ParseColumns(in.Columns(Parquet))); len(got) != 0 || in.Columns(Parquet) == "" {
		t.Errorf("no records give %v", got)
	}
	records := []string{
		`{"n":1,"f":1,"b":true,"t":"2026-01-02T03:04:05Z","zip":"007","o":{},"nil":null,"big":1,"a, b":1,"mix":1,"id":9007199254740993}`,
		`{"n":null,"N":2,"f":2.5,"o":"x","big":18446744073709551616,"mix":"x","id":0.5,"header:x":1,"":1,"_extra":1}`,
	}
	for _, r := range records {
		in.Add([]byte(r))
	}
	want := `n:int,f:float,b:bool,t:timestamp,zip:string,o:json,nil:string,big:decimal(38,0),"a, b":int,mix:string,id:string`
	if got := in.Columns(Parquet); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	f := must(New(Config{Format: Parquet, Columns: want}))
	if got := rowsOf(t, f, fileOf(t, f, records...))[1]; !strings.HasSuffix(got, `{"N":2,"header:x":1,"":1,"_extra":1}`) {
		t.Errorf("the fields with no column are not in %s", got)
	}
	if got := in.Columns(CSV); !strings.HasPrefix(got, "n:string,f:string,") {
		t.Errorf("CSV columns: %s", got)
	}
}

func TestFixedAgreesWithBigRat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?[0-9]{1,25}0{0,5}(\.[0-9]{1,12}0{0,5})?(e-?[0-9])?`).Draw(t, "text")
		precision := rapid.IntRange(1, 38).Draw(t, "precision")
		scale := rapid.IntRange(0, precision).Draw(t, "scale")
		want, _ := new(big.Rat).SetString(text)
		scaled := new(big.Rat).Mul(want, new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)))
		fits := scaled.IsInt() && len(new(big.Int).Abs(scaled.Num()).String()) <= precision
		got, ok := parseFixed([]byte(text), precision, scale)
		if ok != fits || ok && string(got.append(nil, scale)) != want.FloatString(scale) {
			t.Fatalf("got %v %v, want %s %v", got, ok, want.FloatString(scale), fits)
		}
	})
}

func FuzzParseColumns(f *testing.F) {
	for _, seed := range []string{"a:int, b", `"a,\"b":decimal( 9, 2 )`, "header:X:string", "f(x:int,y)", `"`, "_extra:json", `a:struct<"b>":list<date> as c,d:map<string,int>> as e`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		columns, err := ParseColumns(list)
		if err != nil {
			return
		}
		var spelled []string
		for _, c := range columns {
			spelled = append(spelled, c.String())
		}
		if again, err := ParseColumns(strings.Join(spelled, ",")); err != nil || !cmp.Equal(columns, again) {
			t.Fatalf("%q is %v, and then %v, %v", list, columns, again, err)
		}
	})
}
