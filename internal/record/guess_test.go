package record

import (
	"bytes"
	"fmt"
	"slices"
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

// skimmable has every kind of member that skim takes, in lengths on both sides of its sixteen bytes.
var skimmable = []string{
	`{"a":"","b":-0.5,"ab":"fifteen bytes..","c":1234567890123456,"d":"sixteen bytes...","e":0,"f":"a string of more than thirty-two bytes"}`,
	`{"ab": 10.1234567890123456, "c": "x", "a": {"b":12345678901234567,"a_name_of_14_c":7}, "exactly_13_ch":1}`,
	`{"a":{"b":1},"a":"the name again","b":123456789012.5}`,
}

// checkGuessed holds what a scanner that has learned from one record makes of another against a new
// scanner, which guesses and skims nothing.
func checkGuessed(t *testing.T, before, doc []byte) {
	paths := []string{"a", "ab", "a.b", "b", "f", "exactly_13_ch"}
	used, fresh := newScanner(t, paths...), newScanner(t, paths...)
	_ = used.Scan(&Record{Data: before}) // it learns from what it refuses too
	if got, want := fmt.Sprint(used.Scan(&Record{Data: doc})), fmt.Sprint(fresh.Scan(&Record{Data: doc})); got != want {
		t.Fatalf("%q gives the error %s, and afresh %s", doc, got, want)
	}
	for i := range paths {
		if got, want := used.Value(i).Raw, fresh.Value(i).Raw; !bytes.Equal(got, want) {
			t.Fatalf("%s of %q is %q, and afresh %q", paths[i], doc, got, want)
		}
	}
}

func TestSkimmingChangesNothingWhateverIsCutOffOrChanged(t *testing.T) {
	for _, text := range skimmable {
		doc := []byte(text)
		for i := range doc {
			checkGuessed(t, doc, doc[:i+1]) // the rest lies behind it, for a read that goes too far
			checkGuessed(t, doc, slices.Delete(slices.Clone(doc), i, i+1))
			for _, c := range []byte("\x00\n\x1f !\"#,-./019:E[\\]e}\x7f\x80\xb0\xff") {
				checkGuessed(t, doc, slices.Replace(slices.Clone(doc), i, i+1, c))
				checkGuessed(t, doc, slices.Insert(slices.Clone(doc), i, c))
			}
		}
	}
}

func FuzzSkim(f *testing.F) {
	for _, doc := range skimmable {
		f.Add([]byte(doc), []byte(doc))
	}
	f.Fuzz(checkGuessed)
}
