package input_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/ingest/input"
)

func TestJSON(t *testing.T) {
	runExamples(t, []example{
		{name: "lines keep their bytes", text: "{ \"a\": 1.0 } \r\n{\"a\":\nnope\n{}", want: list(`1 { "a": 1.0 } `, `2 {"a":`, "3 nope", "4 {}")},
		{name: "first line cut short", text: "{\"a\":\n{\"a\":2}\n{\"a\":3}\n", want: list(`1 {"a":`, `2 {"a":2}`, `3 {"a":3}`)},
		{name: "first line no JSON", text: "oops\n{\"a\":2}\n", want: list("1 oops", `2 {"a":2}`)},
		{name: "JSON by name alone", file: "a.jsonl", text: "oops\n", want: list("1 oops")},
		{name: "JSON named CSV", file: "a.csv", text: `{"a":1,"b":2}`, want: list(`1 {"a":1,"b":2}`)},
		{name: "joined files", opt: input.Options{Format: "jsonl"}, text: "{}\n{\"a\":\"}{\"}\xef\xbb\xbf{}\n{\n \"b\": 1\n}\n{}\n",
			want: list("1 {}", `2 {"a":"}{"}`, "2 {}", `3 {"b":1}`, "6 {}")},
		{name: "joined lines among broken ones", text: "{}\n{}\n{} {}\nx\ny\n{\"a\":1,\n \"b\":2}\n{\"a\":[\n{}\n",
			want: list("1 {}", "2 {}", "3 {}", "3 {}", "4 x", "5 y", `6 {"a":1,"b":2}`, `8 {"a":[`, "9 {}")},
		{name: "lines of binary damage", text: "{}\n\x80\x81\x82\x83\x84\n{}\n\x85\x81\x82\x83\x84\n",
			want: list("1 {}", "2! \x80\x81\x82\x83\x84", "3 {}", "4! \x85\x81\x82\x83\x84")},
		{name: "array below a comment", text: "// export\n# v2\n[{\"a\":1},{\"a\":2}]\n",
			want: list("1! // export", "2! # v2", `3 {"a":1}`, `3 {"a":2}`)},
		{name: "array in a Markdown fence", text: "```json\n[\n  {\n    \"a\": 1\n  },\n  {}\n]\n```\n",
			want: list("1! ```json", `3 {"a":1}`, "6 {}", "8! ```")},
		{name: "comment above text", text: "# log\n[1] up\n", want: list("1 # log", "2 [1] up")},
		{name: "lines of arrays are not CSV", file: "a.jsonl", text: "[1,2]\n[3,4]\n", want: list("1 [1,2]", "2 [3,4]")},
		{name: "empty array", text: " [ ]\n"},
		{name: "pages of arrays", text: "[]\n[{\"a\":1}]\n[{\"a\":2},{\"a\":3}]", want: list(`2 {"a":1}`, `3 {"a":2}`, `3 {"a":3}`)},
		{name: "elements that are no objects", text: `[1,"a",null,[2],{}]`, want: list("1 1", `1 "a"`, "1 null", "1 [2]", "1 {}")},
		{name: "trailing commas", text: "{\"a\":1},\n{\"a\":2},\n", want: list(`1 {"a":1}`, `2 {"a":2}`)},
		{name: "record separators", text: "\x1e{}\n\x1e{}\n", want: list("1 {}", "2 {}")},
		{name: "array never closed", text: "[{},\n{}", want: list("1 {}", "2 {}", "2! ")},
		{name: "array cut in a record", text: "[{},\n{\"a\":\"b", want: list("1 {}", `2! {"a":"b`)},
		{name: "brace missing on one line", text: `[{"a":1,{"a":2}]`, want: list(`1! {"a":1`, `1 {"a":2}`)},
		{name: "joining lines would mend it", text: "[{\"a\":1\n2},\n{}]", want: list("1! {\"a\":1\n2}", "3 {}")},
		{name: "the parts of a broken record are not records",
			text: "[\n  {\n    \"a\": \"x,\n    \"b\": [\n      {\"c\":1}\n    ]\n  },\n  {\n    \"a\": 2\n  }\n]\n",
			want: list("2! {\n    \"a\": \"x,\n    \"b\": [\n      {\"c\":1}\n    ]\n  }", `8 {"a":2}`)},
		{name: "broken last element", text: "[\n  {},\n  {\"a\n]\n", want: list("2 {}", `3! {"a`)},
		{name: "text between objects", text: "{\n}\n200 OK\n{\n}", want: list("1 {}", "3! 200 OK", "4 {}")},
		{name: "bad bytes in UTF-8", text: "{\"a\":\"é\"}\n{\"a\":\"\xe9\"}\n", want: list(`1 {"a":"é"}`, "2! {\"a\":\"\xe9\"}")},
		{name: "garbage keeps its bytes", text: "{}\n\xff\xfe oops\n{}", want: list("1 {}", "2! \xff\xfe oops", "3 {}")},
	})
}

func TestAnyLayoutOfJSONGivesItsObjects(t *testing.T) {
	object := rapid.MapOf(rapid.String(), rapid.SliceOf(rapid.MapOf(rapid.StringOf(rapid.RuneFrom([]rune("{}[],\"\\\n"))), rapid.Int())))
	rapid.Check(t, func(t *rapid.T) {
		objects := rapid.SliceOfN(object, 1, 5).Draw(t, "objects")
		var text bytes.Buffer
		enc := json.NewEncoder(&text)
		enc.SetIndent("", rapid.SampledFrom(list("", "  ", "\t")).Draw(t, "indent"))
		if rapid.Bool().Draw(t, "array") {
			_ = enc.Encode(objects)
		} else {
			for _, o := range objects {
				_ = enc.Encode(o)
			}
		}
		records, _, err := read(&text, "", input.Options{})
		if err != nil || len(records) != len(objects) {
			t.Fatalf("got %q, %v", show(records), err)
		}
		for i, o := range objects {
			if want, _ := json.Marshal(o); !bytes.Equal(records[i].Data, want) || records[i].Rejected != "" {
				t.Fatalf("got %q, want %s", show(records[i:i+1]), want)
			}
		}
	})
}
