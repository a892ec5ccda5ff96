package record

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestWhatAScannerReadBeforeChangesNothing(t *testing.T) {
	paths := []string{"a", "ab", "a.b", "exactly_13_ch", "a_name_of_14_c"}
	names := rapid.SampledFrom([]string{`"a":`, ` "a":`, "\n\"a\":", "\"a\"\n:", `"a" :`, `"\u0061":`, `"ab":`, `"a:":`, `"":`, `"b":`, `"exactly_13_ch":`, `"a_name_of_14_c":`, `"a"`, `"a\":`})
	values := rapid.SampledFrom([]string{"1", "12345678", "123456789.5", "01", ` "x"`, `{"b":2,"a":3}`, `{"a":4,"b":5,"padding":"to be guessed"}`, "null", ""})
	read := func(s *Scanner, doc string) string {
		found := fmt.Sprint(s.Scan(&Record{Data: []byte(doc)}), string(s.JSON()))
		for i := range paths {
			found += fmt.Sprintf(" %s", s.Value(i).Raw)
		}
		return found
	}
	rapid.Check(t, func(t *rapid.T) {
		used, _ := NewScanner(paths...)
		for range 20 {
			members := make([]string, rapid.IntRange(0, 3).Draw(t, "members"))
			for i := range members {
				members[i] = names.Draw(t, "name") + values.Draw(t, "value")
			}
			doc := "{" + strings.Join(append(members, `"z":"more than a guess"`), ",") + "}"
			fresh, _ := NewScanner(paths...)
			if got, want := read(used, doc), read(fresh, doc); got != want {
				t.Fatalf("%s gives %s, and afresh %s", doc, got, want)
			}
		}
	})
}
