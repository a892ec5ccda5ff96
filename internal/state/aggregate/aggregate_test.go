package aggregate_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/aggregate"
)

// fold renders the state after a record {"v":value} for each value; "-" stands for none.
func fold(text string, values ...string) (string, error) {
	l, err := aggregate.Parse(text, aggregate.Options{})
	if err != nil {
		return "", err
	}
	state, err := stateAfter(l, values)
	if err != nil {
		return "", err
	}
	out, err := l.AppendJSON(nil, state)
	return string(out), err
}

func stateAfter(l *aggregate.List, values []string) ([]byte, error) {
	s, err := record.NewScanner(l.Fields()...)
	if err != nil {
		return nil, err
	}
	var state []byte
	for _, v := range values {
		data := `{"v":` + v + `}`
		if v == "-" {
			data = `{}`
		}
		if err := s.Scan(&record.Record{Msg: &record.Message{}, Data: []byte(data)}); err != nil {
			return nil, err
		}
		operands, err := l.Read(nil, s)
		if err != nil {
			return nil, err
		}
		kept, rest, err := l.Update(nil, state, operands, 0)
		if err != nil {
			return nil, err
		}
		state = append(state[:kept], rest...)
	}
	return state, nil
}

func TestRankIsTheFirstAggregate(t *testing.T) {
	for _, c := range []struct{ list, values, want string }{
		{"count,sum(v)", `5 6`, "2"},
		{"sum(v),count", `-5 0.25`, "-4.75"},
		{"max(v)", `1 1e30`, "1e+30"},
		{"avg(v)", `1 null 2`, "1.5"},
		{"last(v)", `"x" 7`, "7"},
		{"last(v)", `7 "x"`, "NaN"},
		{"min(v)", `null`, "NaN"},
	} {
		l, err := aggregate.Parse(c.list, aggregate.Options{})
		if err != nil {
			t.Fatal(err)
		}
		state, err := stateAfter(l, strings.Fields(c.values))
		if got := fmt.Sprint(l.Rank(state)); err != nil || got != c.want {
			t.Errorf("%s of %s ranks as %s (%v), want %s", c.list, c.values, got, err, c.want)
		}
	}
}

func TestAggregates(t *testing.T) {
	for _, c := range []struct{ list, values, want string }{
		{"count,sum(v)", `5 "7.25" 0.25`, `{"count":3,"sum(v)":12.5}`},
		{"sum(v)", `0.1 0.2`, `{"sum(v)":0.3}`},
		{"sum(v)", `9223372036854775807 1 1e2`, `{"sum(v)":9223372036854775908}`},
		{"sum(v)", `-9223372036854775807 -1 -1`, `{"sum(v)":-9223372036854775809}`},
		{"sum(v)", `1e30 1e-30 -1e30`, `{"sum(v)":0.000000000000000000000000000001}`},
		{"sum(v),min(v)", `-0.0 -0e30`, `{"sum(v)":0,"min(v)":0}`},
		{"min(v),max(v)", `"10" 9 null -1.5 1e1`, `{"min(v)":-1.5,"max(v)":10}`},
		{"count,count(v),avg(v)", `1 null - 2`, `{"count":4,"count(v)":2,"avg(v)":1.5}`},
		{"avg(v)", `0 0 2`, `{"avg(v)":0.6666666666666666666666666666666667}`},
		{"sum(v),min(v),max(v),avg(v),last(v)", `null -`, `{"sum(v)":null,"min(v)":null,"max(v)":null,"avg(v)":null,"last(v)":null}`},
		{"last(v)", `1 "x" null -`, `{"last(v)":"x"}`},
		{"last(v)", "{\"a\":\n[1]}", `{"last(v)":{"a":[1]}}`},
		{" COUNT(*) , Sum( v )", `1`, `{"count":1,"sum(v)":1}`},
	} {
		if got, err := fold(c.list, strings.Split(c.values, " ")...); err != nil || got != c.want {
			t.Errorf("%s of %s = %s, %v; want %s", c.list, c.values, got, err, c.want)
		}
	}
}

func TestArithmeticAgreesWithRationals(t *testing.T) {
	number := rapid.OneOf(
		rapid.StringMatching(`-?[1-9][0-9]{0,4}(\.[0-9]{1,4})?`),
		rapid.StringMatching(`-?9[0-9]{16,18}`),
		rapid.StringMatching(`-?0\.[0-9]{15,20}`),
		rapid.StringMatching(`-?[1-9]\.[0-9]{1,16}e-?[12]?[0-9]{1,2}`),
	)
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(number, 1, 40).Draw(t, "values")
		total, exact := new(big.Rat), make([]*big.Rat, len(values))
		for i, v := range values {
			exact[i], _ = new(big.Rat).SetString(v)
			total.Add(total, exact[i])
		}
		out, err := fold("sum(v),min(v),max(v)", values...)
		var got map[string]json.Number
		if err != nil || json.Unmarshal([]byte(out), &got) != nil {
			t.Fatalf("%s, %v", out, err)
		}
		for label, want := range map[string]*big.Rat{"sum(v)": total, "min(v)": slices.MinFunc(exact, (*big.Rat).Cmp), "max(v)": slices.MaxFunc(exact, (*big.Rat).Cmp)} {
			if r, _ := new(big.Rat).SetString(got[label].String()); r.Cmp(want) != 0 {
				t.Fatalf("%s = %s, want %s", label, got[label], want.FloatString(40))
			}
		}
	})
}

func TestTheWidestNumbersAddUp(t *testing.T) {
	nines, tiny := strings.Repeat("9", 400), "0."+strings.Repeat("0", 397)+"1"
	want := fmt.Sprintf(`{"sum(v)":1%s8%s}`, nines[1:], tiny[1:])
	if got, err := fold("sum(v)", nines, tiny, nines); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestParse(t *testing.T) {
	l, err := aggregate.Parse("count,last(note),sum(Amount (EUR, net)),max(Amount (EUR, net))", aggregate.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%q %q", l.Fields(), l.NumberFields()); got != `["note" "Amount (EUR, net)"] ["Amount (EUR, net)"]` {
		t.Error(got)
	}
	for text, want := range map[string]string{
		"": "use count", "count,": "use count", "median(x)": "use count", "sum(a)b": "use count", "sum": "name a field",
		"sum(x": "not closed", "sum)": "has no (", "count,count(*)": "twice",
	} {
		if _, err := aggregate.Parse(text, aggregate.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzAggregate(f *testing.F) {
	f.Add("count,sum(v),avg(v),min(v),last(v)", "1.5", `"1e30"`)
	f.Add("max(v),count(a\"b)", "null", "-0")
	f.Fuzz(func(t *testing.T, list, a, b string) {
		if out, err := fold(list, a, b); err == nil && !json.Valid([]byte(out)) || err != nil && strings.Contains(err.Error(), aggregate.ErrDamaged.Error()) {
			t.Fatalf("%s, %v", out, err)
		}
	})
}
