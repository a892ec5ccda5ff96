package streams

import (
	"strings"
	"testing"
)

func TestACoverTakesAllThatItsFiltersDo(t *testing.T) {
	for filters, want := range map[string]string{
		"a.b a.c":         "a.*",
		"a.b.1 a.c.1":     "a.*.1",
		"a.b.1 a.c.*.1":   "a.*.>",
		"a.b a.b.c":       "a.>",
		"a.b.c a.b":       "a.>",
		"a.b.c a.> a.d.e": "a.>",
		"a.> b.c.d":       "*.>",
		"a b.c":           ">",
	} {
		if got := cover(strings.Fields(filters)); got != want {
			t.Errorf("the cover of %s is %s, want %s", filters, got, want)
		}
	}
}

func TestASieveKeepsWhatAnyFilterTakes(t *testing.T) {
	var messages []Message
	for subject := range strings.FieldsSeq("a.1 a.2 b.x.1 b.x.2 c.x c.x.y d.x.y d") {
		messages = append(messages, Message{Subject: subject})
	}
	var got []string
	for _, m := range newSieve([]string{"a.1", "b.*.1", "c.*", "d.>"}).sift(messages) {
		got = append(got, m.Subject)
	}
	if want := "a.1 b.x.1 c.x d.x.y"; strings.Join(got, " ") != want {
		t.Errorf("kept %v, want %s", got, want)
	}
}
