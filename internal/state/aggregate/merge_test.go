package aggregate_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/state/aggregate"
)

func TestNamesFirstValuesDistinctCountsAndPercentiles(t *testing.T) {
	for _, c := range []struct{ list, values, want string }{
		{"count(distinct\u00a0v)\u00a0as\u00a0n", `1 2 1`, `{"n":2}`},
		{"count AS n, sum(v) as revenue", `1 2`, `{"n":2,"revenue":3}`},
		{`sum(v) as "net sales", sum(v)`, `1`, `{"net sales":1,"sum(v)":1}`},
		{"first(v),last(v)", `null "a" [1] -`, `{"first(v)":"a","last(v)":[1]}`},
		{"COUNT(Distinct  v)", `1 1.0 1e0 "1" "01" "\u00e9" "é" "" null - true`, `{"count(distinct v)":5}`},
		{"count(distinct v),p50(v),first(v)", `null`, `{"count(distinct v)":0,"p50(v)":null,"first(v)":null}`},
		{"p50(v),p75(v),p99.9(v)", `4 1 "3" 2`, `{"p50(v)":2,"p75(v)":3,"p99.9(v)":4}`},
		{"p1(v),p50(v),p99(v)", `-123456 0 999.5`, `{"p1(v)":-123000,"p50(v)":0,"p99(v)":1000}`},
		{"p1(v),p99(v)", `1.2345e-30 98765432109876543210987`, `{"p1(v)":0.00000000000000000000000000000123,"p99(v)":98800000000000000000000}`},
	} {
		if got, err := fold(c.list, strings.Fields(c.values)...); err != nil || got != c.want {
			t.Errorf("%s of %s is %s, %v; want %s", c.list, c.values, got, err, c.want)
		}
	}
	for _, list := range []string{"p100(v)", "p0(v)", "p99.99(v)", "sum(v) as", "sum(v) as n, count as n", "p50()"} {
		if _, err := aggregate.Parse(list, aggregate.Options{}); err == nil {
			t.Errorf("%s is accepted", list)
		}
	}
}

func TestDistinctIsAFieldsNameInAListOfVersion1(t *testing.T) {
	l, err := aggregate.Parse("count(distinct id)", aggregate.Options{NoDistinct: true})
	if err != nil || l.Grows() || !slices.Equal(l.Fields(), []string{"distinct id"}) {
		t.Errorf("got %+v, %v", l, err)
	}
}

func TestMergingStatesIsFoldingTheirRecords(t *testing.T) {
	const light = "count,count(v),sum(v),min(v),max(v),avg(v),first(v),last(v)"
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{light, light + ",count(distinct v),p90(v)"}).Draw(t, "list")
		l, err := aggregate.Parse(text, aggregate.Options{})
		if err != nil {
			t.Fatal(err)
		}
		value := rapid.OneOf(rapid.Just("null"), rapid.StringMatching(`-?[1-9][0-9]{0,4}(\.[0-9]{1,3})?`))
		runs := rapid.SliceOfN(rapid.SliceOfN(value, 1, 60), 1, 5).Draw(t, "runs")
		var states [][]byte
		for _, run := range runs {
			state, err := stateAfter(l, run)
			if err != nil {
				t.Fatal(err)
			}
			states = append(states, state)
		}
		merged, err := l.Merge(nil, states...)
		if err != nil {
			t.Fatal(err)
		}
		got, err := l.AppendJSON(nil, merged)
		if want, _ := fold(text, slices.Concat(runs...)...); err != nil || string(got) != want {
			t.Fatalf("merged %s, %v; folded %s", got, err, want)
		}
	})
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfN(rapid.Float64Range(-1e12, 1e12), 1, 300).Draw(t, "numbers")
		permille := rapid.IntRange(10, 999).Draw(t, "permille")
		var values []string
		for _, n := range numbers {
			values = append(values, fmt.Sprint(n))
		}
		text, err := fold(fmt.Sprintf("p%d.%d(v) as p", permille/10, permille%10), values...)
		var got struct{ P float64 }
		if err != nil || json.Unmarshal([]byte(text), &got) != nil {
			t.Fatalf("got %s, %v", text, err)
		}
		slices.Sort(numbers)
		if want := numbers[(len(numbers)*permille+999)/1000-1]; math.Abs(got.P-want) > math.Abs(want)/100 {
			t.Fatalf("got %v, want %v", got.P, want)
		}
	})
}

func TestADistinctSetPastTheLimitRefusesWithTheRemedy(t *testing.T) {
	values := make([]string, 500)
	for i := range values {
		values[i] = fmt.Sprintf(`"%060000d"`, i)
	}
	if _, err := fold("count(distinct v)", values...); err == nil || !strings.Contains(err.Error(), "a finer --key") {
		t.Errorf("got %v", err)
	}
}
