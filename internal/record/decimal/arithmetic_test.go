package decimal

import (
	"math/big"
	"testing"

	"pgregory.net/rapid"
)

// TestArithmeticAgreesWithRationals draws numbers on both sides of what an int64 holds.
func TestArithmeticAgreesWithRationals(t *testing.T) {
	numeral := rapid.OneOf(rapid.StringMatching(`-?[0-9]{1,22}(\.[0-9]{1,22})?(e-?[0-9])?`), rapid.StringMatching(`-?92233720368547758(0[6-9])(e-[0-9])?`))
	rapid.Check(t, func(t *rapid.T) {
		exact := func(text string) *big.Rat {
			r, ok := new(big.Rat).SetString(text)
			if !ok {
				t.Fatalf("%q is no number", text)
			}
			return r
		}
		value := func(d Decimal, err error) *big.Rat {
			if err != nil {
				t.Fatal(err)
			}
			return exact(string(d.AppendJSON(nil)))
		}
		a, b, places := numeral.Draw(t, "a"), numeral.Draw(t, "b"), rapid.IntRange(0, 20).Draw(t, "places")
		x, _ := Parse([]byte(a))
		y, _ := Parse([]byte(b))
		p, q := exact(a), exact(b)
		results := map[string][2]*big.Rat{
			"+": {value(x.Add(y)), new(big.Rat).Add(p, q)}, "-": {value(x.Sub(y)), new(big.Rat).Sub(p, q)}, "*": {value(x.Mul(y)), new(big.Rat).Mul(p, q)},
			"round": {value(x.Round(places)), exact(p.FloatString(places))}, "compare": {big.NewRat(int64(x.Compare(y)), 1), big.NewRat(int64(p.Cmp(q)), 1)},
		}
		if q.Sign() != 0 {
			quotient := new(big.Rat).Quo(p, q)
			whole := new(big.Rat).SetInt(new(big.Int).Quo(quotient.Num(), quotient.Denom()))
			results["%"] = [2]*big.Rat{value(x.Rem(y)), whole.Sub(p, whole.Mul(whole, q))}
			miss := new(big.Rat).Sub(value(x.Div(y)), quotient)
			if miss.Mul(miss.Abs(miss), exact("1e33")).Cmp(quotient.Abs(quotient)) > 0 {
				t.Fatalf("the quotient is %s", value(x.Div(y)).FloatString(60))
			}
		}
		for operator, r := range results {
			if r[0].Cmp(r[1]) != 0 {
				t.Fatalf("%s gives %s, not %s", operator, r[0].FloatString(60), r[1].FloatString(60))
			}
		}
	})
}
