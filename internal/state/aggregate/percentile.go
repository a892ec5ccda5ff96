package aggregate

import (
	"github.com/cockroachdb/apd/v3"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
)

// A percentile is taken from the counts of the values rounded to three significant digits. That is
// within 0.5%, merges by adding, and uses no float: whole numbers up to 1,000 come out as they went in.
type bucket struct {
	index int64 // in the order of the values; 0 is zero, and the sign is the value's
	count uint64
}

const (
	leastDigits, mostDigits = 100, 999
	perDecade               = mostDigits - leastDigits + 1
	// exponentBias makes the exponent of every number that a record may hold positive.
	exponentBias = 2 * record.MaxNumberDigits
)

func bucketOf(d decimal.Decimal) int64 {
	units, scale, small := d.Small()
	exponent := -int64(scale)
	if !small {
		var cut apd.Decimal
		context := apd.BaseContext.WithPrecision(4)
		context.Rounding = apd.RoundDown
		_, _ = context.Round(&cut, d.Big()) // its exponent is far within the context's range
		units, exponent = cut.Coeff.Int64()*int64(cut.Sign()), int64(cut.Exponent)
	}
	if units == 0 {
		return 0
	}
	digits := max(units, -units)
	for ; digits < 10*leastDigits; exponent-- {
		digits *= 10
	}
	for ; digits >= 100*leastDigits; exponent++ {
		digits /= 10
	}
	// Rounding up from 999.5 gives the first bucket of the next decade.
	index := (exponent+1+exponentBias)*perDecade + (digits+5)/10 - leastDigits
	if units < 0 {
		return -index
	}
	return index
}

func (b bucket) value() decimal.Decimal {
	if b.index == 0 {
		return decimal.New(0, 0)
	}
	index := max(b.index, -b.index)
	value := apd.New(index%perDecade+leastDigits, int32(index/perDecade-exponentBias))
	value.Negative = b.index < 0
	return decimal.FromBig(value)
}

// compactBuckets adds up the neighbours that are one bucket.
func compactBuckets(sorted []bucket) []bucket {
	kept := sorted[:0]
	for _, b := range sorted {
		if n := len(kept); n > 0 && kept[n-1].index == b.index {
			kept[n-1].count += b.count
		} else {
			kept = append(kept, b)
		}
	}
	return kept
}

// atRank returns the least value that has so many thousandths of all at or below it, or null.
func atRank(buckets []bucket, permille uint64) decimal.Decimal {
	var all, below uint64
	for _, b := range buckets {
		all += b.count
	}
	for _, b := range buckets {
		if below += b.count; below*1000 >= all*permille {
			return b.value()
		}
	}
	return decimal.Decimal{}
}
