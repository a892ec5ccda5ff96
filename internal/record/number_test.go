package record

import (
	"encoding/json"
	"math/big"
	"strings"
	"testing"
)

func TestNumberStyles(t *testing.T) {
	// The readings in the styles Plain, DecimalPoint, DecimalComma and Unsettled.
	for cell, want := range map[string][4]string{
		"42":                   {"42", "42", "42", "42"},
		" +007 ":               {"7", "7", "7", "7"},
		"−3":                   {"-3", "-3", "-3", "-3"},
		"0.10":                 {"0.10", "0.10", "", "0.10"},
		"-.5":                  {"-0.5", "-0.5", "", "-0.5"},
		"1,5":                  {"", "", "1.5", "1.5"},
		"0,123":                {"", "", "0.123", "0.123"},
		"1,234":                {"", "1234", "1.234", ""},
		"1.234":                {"1.234", "1.234", "1234", ""},
		"1234,567":             {"", "", "1234.567", "1234.567"},
		"1,234.50":             {"", "1234.50", "", "1234.50"},
		"-1.234.567,5":         {"", "", "-1234567.5", "-1234567.5"},
		"1\u202f234,5":         {"", "", "1234.5", "1234.5"},
		"1'234.5":              {"", "1234.5", "", "1234.5"},
		"1 234":                {"", "1234", "1234", "1234"},
		"12,34,567":            {"", "1234567", "", "1234567"},
		"1,5E+03":              {"", "", "1500", "1500"},
		"12e-4":                {"0.0012", "0.0012", "0.0012", "0.0012"},
		"18446744073709551617": {"18446744073709551617", "18446744073709551617", "18446744073709551617", "18446744073709551617"},
		"1,234,56":             {}, "1,234,56,789": {}, "1 234'567": {}, "1.2.3": {}, "12 34": {}, "04.03.2026": {},
		"": {}, "-": {}, ".": {}, "1e": {}, "1e999": {}, "NaN": {}, "0x10": {}, "1_000": {}, "$5": {}, "5%": {},
	} {
		for style, number := range want {
			got, err := StringValue(cell).AppendNumber(nil, Style(style))
			if string(got) != number || (err != nil) != (number == "") {
				t.Errorf("%q as %s = %q, %v; want %q", cell, Style(style), got, err, number)
			}
		}
	}
}

func TestDetectStyle(t *testing.T) {
	for _, c := range []struct {
		cells       string
		commaLikely bool
		want        Style
		problem     string
	}{
		{"1|2||n/a", false, Plain, ""},
		{"1.234|2.500", false, Plain, ""},
		{"1.234|2.500", true, Unsettled, `"2.500" can be read`},
		{"1|2", true, Unsettled, ""},
		{"1 000|2", false, Unsettled, ""},
		{"1,234|999", false, Unsettled, `"1,234" can be read`},
		{"1,234|2.5", false, DecimalPoint, ""},
		{"1,234|1,000,000", true, DecimalPoint, ""},
		{"1,234|2,5", false, DecimalComma, ""},
		{"1.234|2,50", true, DecimalComma, ""},
		{"1.5|2,5", false, Unsettled, `"1.5" has a decimal point but "2,5"`},
	} {
		got, err := DetectStyle(strings.Split(c.cells, "|"), c.commaLikely)
		if got != c.want || c.problem == "" && err != nil {
			t.Errorf("%s: got %s, %v; want %s", c.cells, got, err, c.want)
		}
		if c.problem != "" {
			wantError(t, err, c.problem)
		}
	}
}

func TestStylesTravelWithThePack(t *testing.T) {
	const doc = `{"prix & taxe":"1.234","weight":"1.234","json":1.234,"none":null,"flag":true}`
	pack := Pack{Styles: map[string]Style{"": DecimalComma, "weight": Plain}}
	pack.Add([]byte(doc), 1)
	s := scanned(t, &Message{Header: pack.Header(), Data: pack.Bytes()}, "prix & taxe", "weight", "json", "none", "absent", "flag")
	for i, want := range []string{"1234", "1.234", "1.234", "", ""} {
		if got, err := s.Number(i); err != nil || string(got) != want {
			t.Errorf("%s = %q, %v; want %q", s.Path(i), got, err, want)
		}
	}
	_, err := s.Number(5)
	wantError(t, err, "field `flag`: the value is a boolean, not a number")

	if err := s.Scan(&Record{Msg: &Message{}, Data: []byte(doc)}); err != nil {
		t.Fatal(err)
	}
	if got, _ := s.Number(0); string(got) != "1.234" {
		t.Errorf("a message with no styles gives %s", got)
	}
}

func FuzzNumber(f *testing.F) {
	for _, cell := range []string{"0", "-1.50e-3", "1.234,5", "1,23,456.7", "00.0E2", "1\u00a0000", "5e-324"} {
		f.Add(cell)
	}
	f.Fuzz(func(t *testing.T, cell string) {
		for style, mark := range map[Style]rune{Plain: '.', DecimalPoint: '.', DecimalComma: ','} {
			number, err := StringValue(cell).AppendNumber(nil, style)
			if err != nil {
				continue
			}
			want, ok := new(big.Rat).SetString(strings.Map(func(r rune) rune {
				switch {
				case r == mark:
					return '.'
				case r == '−':
					return '-'
				case strings.ContainsRune("0123456789+-eE", r):
					return r
				}
				return -1
			}, cell))
			got, _ := new(big.Rat).SetString(string(number))
			if !ok || !json.Valid(number) || strings.ContainsAny(string(number), "eE") || got.Cmp(want) != 0 {
				t.Fatalf("%q as %s = %s, want %v", cell, style, number, want)
			}
		}
	})
}
