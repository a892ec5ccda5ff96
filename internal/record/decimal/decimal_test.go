package decimal

import (
	"testing"

	"github.com/cockroachdb/apd/v3"
)

// BenchmarkSumBesideApd parses prices and adds them up, as sum(amount) does.
func BenchmarkSumBesideApd(b *testing.B) {
	prices := [][]byte{[]byte("12.50"), []byte("1999.99"), []byte("7"), []byte("-0.125")}
	b.Run("decimal", func(b *testing.B) {
		b.ReportAllocs()
		var sum Decimal
		for i := 0; b.Loop(); i++ {
			d, ok := Parse(prices[i%len(prices)])
			var err error
			if sum, err = sum.Add(d); err != nil || !ok {
				b.Fatal(err)
			}
		}
	})
	b.Run("apd", func(b *testing.B) {
		b.ReportAllocs()
		var sum, d apd.Decimal
		for i := 0; b.Loop(); i++ {
			if _, _, err := d.SetString(string(prices[i%len(prices)])); err != nil {
				b.Fatal(err)
			}
			if _, err := apd.BaseContext.Add(&sum, &sum, &d); err != nil {
				b.Fatal(err)
			}
		}
	})
}
