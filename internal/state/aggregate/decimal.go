package aggregate

import (
	"encoding/binary"

	"github.com/cockroachdb/apd/v3"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/decimal"
	"github.com/millrace/millrace/internal/state/varint"
)

const (
	// An encoded decimal begins with one of these; tagSmall has the scale added.
	tagNull, tagBig, tagSmall = 0, 1, 2

	// maxDigits is above what a sum of 2^64 numbers within the limit can have.
	maxDigits = 2*record.MaxNumberDigits + 40
)

func appendDecimal(dst []byte, d decimal.Decimal) []byte {
	if units, scale, ok := d.Small(); ok {
		return binary.AppendVarint(append(dst, tagSmall+scale), units)
	} else if !d.Valid() {
		return append(dst, tagNull)
	}
	big := d.Big()
	dst = binary.AppendVarint(append(dst, tagBig), int64(big.Sign()))
	dst = binary.AppendVarint(dst, int64(big.Exponent))
	return varint.AppendBytes(dst, big.Coeff.Bytes())
}

func readDecimal(r *varint.Reader) decimal.Decimal {
	switch tag := r.Uint(); {
	case tag >= tagSmall && tag <= tagSmall+decimal.MaxScale:
		return decimal.New(r.Int(), uint8(tag-tagSmall))
	case tag == tagNull:
		return decimal.Decimal{}
	case tag == tagBig:
		sign, exponent, magnitude := r.Int(), r.Int(), r.Bytes()
		if exponent >= -record.MaxNumberDigits && exponent <= record.MaxNumberDigits && len(magnitude) <= maxDigits/2 {
			big := &apd.Decimal{Negative: sign < 0, Exponent: int32(exponent)}
			big.Coeff.SetBytes(magnitude)
			return decimal.FromBig(big)
		}
	}
	r.Fail()
	return decimal.Decimal{}
}
