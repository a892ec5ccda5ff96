package format

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/record"
)

func TestShortNumbersAgreeWithStrconv(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?[0-9]{1,19}(\.[0-9]{1,12})?`).Draw(t, "text")
		if got, ok := shortFloat([]byte(text)); ok && math.Float64bits(got) != math.Float64bits(must(strconv.ParseFloat(text, 64))) {
			t.Fatalf("as a float it is %v", got)
		}
		whole, _, _ := strings.Cut(text, ".")
		want, err := strconv.ParseInt(whole, 10, 64)
		got, ok := parseInt([]byte(whole))
		if _, low := got.signed(); ok != (err == nil) || ok && int64(low) != want {
			t.Fatalf("its whole part is %v, %t", got, ok)
		}
	})
}

func TestATimeDoesNotDependOnTheOneBefore(t *testing.T) {
	f := must(New(Config{Format: Parquet, Version: Version2, Columns: "at:timestamp"}))
	times := rapid.StringMatching(`(1969-12-31|2026-02-2[89])T[0-2][0-4x]:[056]0:[056][09]([.,;][0-9]{0,10}x?)?(Z|Z|Z|\+01:00|)`)
	rapid.Check(t, func(t *rapid.T) {
		e := newEncoder(f)
		for _, at := range rapid.SliceOfN(times, 30, 30).Draw(t, "times") {
			got, err := encode(e, nil, `{"at":"`+at+`"}`)
			want, wantErr := e.times.parse(record.StringValue(at), true)
			if (err == nil) != (wantErr == nil) || err == nil && int64(binary.LittleEndian.Uint64(got[1:])) != want.UnixMicro() {
				t.Fatalf("%s gives %x, %v; want %v, %v", at, got, err, want, wantErr)
			}
		}
	})
}

// The strings share long starts, and their lengths lie around those at which a copy, a hash or a comparison changes its way.
func TestColumnsKeepTheirValuesAndBounds(t *testing.T) {
	f := must(New(Config{Format: Parquet, Version: Version2, Columns: "s,n:int,x:float"}))
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat("a", rapid.SampledFrom([]int{0, 6, 11, 15, 62, 124}).Draw(t, "start")) + rapid.StringMatching(`[\x00ab]{0,2}`).Draw(t, "end")
	})
	rapid.Check(t, func(t2 *rapid.T) {
		texts := rapid.SliceOfN(rapid.SampledFrom(rapid.SliceOfN(text, 1, 20).Draw(t2, "distinct")), 40, 40).Draw(t2, "texts")
		numbers := rapid.SliceOfN(rapid.Int64Range(-999, 999).Filter(func(n int64) bool { return n != 0 }), 40, 40).Draw(t2, "numbers")
		var records, want []string
		for i, s := range texts {
			records = append(records, fmt.Sprintf(`{"s":%s,"n":%d,"x":%[2]d}`, must(json.Marshal(s)), numbers[i]))
			want = append(want, fmt.Sprintf("%s|%d|%[2]d|<null>", s, numbers[i]))
		}
		file := fileOf(t, f, records...)
		if got := rowsOf(t, f, file); !slices.Equal(got, want) {
			t2.Fatalf("got %q, want %q", got, want)
		}
		c, word := must(ReadStats(Part{bytes.NewReader(file), int64(len(file))})).Columns, binary.LittleEndian.Uint64
		least, most := slices.Min(texts), slices.Max(texts)
		if string(c[0].Lower) != least[:min(len(least), 64)] || string(c[0].Upper) < most || len(most) <= 64 && string(c[0].Upper) != most {
			t2.Fatalf("the strings' bounds are %q and %q", c[0].Lower, c[0].Upper)
		}
		low, high := slices.Min(numbers), slices.Max(numbers)
		if int64(word(c[1].Lower)) != low || int64(word(c[1].Upper)) != high ||
			math.Float64frombits(word(c[2].Lower)) != float64(low) || math.Float64frombits(word(c[2].Upper)) != float64(high) {
			t2.Fatalf("the numbers' bounds are %v", c[1:3])
		}
	})
}
