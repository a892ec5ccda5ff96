package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/record"
)

func open(file []byte) *parquet.File {
	return must(parquet.OpenFile(bytes.NewReader(file), int64(len(file))))
}

// levelsOf spells each value of a file's rows with its repetition and definition level.
func levelsOf(file []byte) (out []string) {
	for _, group := range open(file).RowGroups() {
		rows := make([]parquet.Row, group.NumRows())
		n, _ := group.Rows().ReadRows(rows)
		for _, row := range rows[:n] {
			var cells []string
			for _, v := range row {
				cells = append(cells, fmt.Sprintf("%s@%d%d", strings.TrimPrefix(v.String(), "<null>"), v.RepetitionLevel(), v.DefinitionLevel()))
			}
			out = append(out, strings.Join(cells, " "))
		}
	}
	return out
}

func TestNestedValues(t *testing.T) {
	for _, c := range []struct{ kind, value, want string }{
		{"date", `"1970-01-03T23:00:00Z"`, "2@01 @00"},
		{"date", `"1969-12-31"`, "-1@01 @00"},
		{"list<int>", `null`, "@00 @00"},
		{"list<int>", `[ ]`, "@01 @00"},
		{"list<int>", `[1, null ,"3"]`, "1@03 @12 3@13 @00"},
		{"list<list<bool>>", `[[true,false],[],null,[null]]`, "true@05 false@25 @13 @12 @14 @00"},
		{"map<int>", `{"k":1,"":null,"\u006b":2}`, "@02 k@12 @02 2@13 @00"},
		{"struct<x:int,y:list<string>>", `{}`, "@01 @01 @00"},
		{"struct<x:int,X:string as y>", `{"X":[1],"x":1,"x":2}`, "2@02 [1]@02 @00"},
		{"list<struct<x:int,y>>", `[{"y":"a"},null,{"x":1,"z":0}]`, `@03 @12 1@14 a@04 @12 @13 {"a":[{"y":"a"},null,{"x":1,"z":0}]}@01`},
	} {
		f := must(New(Config{Format: Parquet, Columns: "a:" + c.kind}))
		file := fileOf(t, f, `{"a":`+c.value+`}`)
		if got := levelsOf(join(t, f, file, file)); !cmp.Equal(got, []string{c.want, c.want}) {
			t.Errorf("%s as %s: got %q, want %q twice", c.value, c.kind, got, c.want)
		}
	}
}

func TestNestedValueThatDoesNotFit(t *testing.T) {
	wide := "list<struct<" + strings.Join(numberedNames(3000), ",") + ">>"
	for _, c := range []struct{ kind, value, want string }{
		{"list<int>", `{}`, "an object, not an array"},
		{"map<struct<n:int>>", `{"k":{"n":1.5}}`, "in `k`, in `n`, \"1.5\""},
		{wide, "[" + strings.Repeat("null,", 6000) + "null]", "more than"},
	} {
		for _, name := range []string{CSV, Parquet} {
			row, err := encode(newEncoder(must(New(Config{Format: name, Columns: "a:" + c.kind}))), nil, `{"a":`+c.value+`}`)
			if err == nil || !strings.Contains(err.Error(), c.want) || len(row) > 0 {
				t.Errorf("%.40s in %s: got %q, %v", c.kind, name, row, err)
			}
		}
	}
}

func numberedNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("f", i))
	}
	return names
}

func idsOf(columns []Column) (ids []string) {
	for _, c := range columns {
		ids = append(append(ids, fmt.Sprint(c.Name, c.ID)), idsOf(c.Fields)...)
	}
	return ids
}

func TestAColumnKeepsItsIDForLife(t *testing.T) {
	s := NewSchema(must(ParseColumns("a:int,b:struct<c:list<int>,d>,m:map<int>")))
	check := func(want string) {
		t.Helper()
		var stored Schema
		if err := json.Unmarshal(must(json.Marshal(s)), &stored); err != nil || !cmp.Equal(stored, s) {
			t.Errorf("stored as %+v, %v", stored, err)
		}
		var inFile []string
		for _, e := range open(must(New(Config{Format: Parquet, Schema: &s})).Empty()).Metadata().Schema {
			if e.FieldID != 0 {
				inFile = append(inFile, fmt.Sprint(e.Name, e.FieldID))
			}
		}
		if got := strings.Join(idsOf(s.Columns), " "); got != want || strings.Join(inFile, " ") != want {
			t.Errorf("got %s, and %s in a file; want %s", got, inFile, want)
		}
	}
	check("a1 b2 c5 element7 d6 m3 key8 value9 _extra4")
	s = s.Revise(must(ParseColumns("b:struct<e,d>,a:float")))
	check("b2 e10 d6 a1 _extra4")
	in := Inference{Version: Version2}
	in.Add([]byte(`{"a":"x","A":1,"later":null,"m":true}`))
	s, grew := s.Grow(&in, Parquet)
	check("b2 e10 d6 a1 A_211 m12 _extra4")
	if _, again := s.Grow(&in, Parquet); !grew || again {
		t.Errorf("it grew: %t, and again: %t", grew, again)
	}
}

func TestInferenceOfVersion2(t *testing.T) {
	var many []string
	for _, name := range numberedNames(maxStructFields + 1) {
		many = append(many, `{"m":{"`+name+`":{"n":1}}}`)
	}
	cells := must(NewCells(Times{Zone: "Europe/Berlin"}, func(name string) record.Style {
		return map[string]record.Style{"comma": record.DecimalComma}[name]
	}))
	for _, c := range []struct {
		in      Inference
		records []string
		want    string
	}{
		{records: []string{`{"total":12345678901234567.89,"f":0.30000000000000004,"g":0.10000000000000001,"h":1e999,"i":9007199254740993}`, `{"i":0.5}`},
			want: "total:decimal(38,9),f:float,g:float,h:string,i:decimal(38,9)"},
		{records: []string{`{"id":1,"Id":2,"id_2":3,"_extra":4,"header:x":5,"o":{"a":1}}`},
			want: `id:int,Id:int as Id_3,id_2:int,_extra:int as _extra_2,"field:header:x":int as "header:x",o:json`},
		{Inference{Nested: true}, []string{`{"o":{"a":1,"A":[1.5],"<,":{}},"l":[],"x":[{"a":1}],"y":[1]}`, `{"o":{"b":null},"x":[{"b":true}],"y":{}}`},
			`o:struct<a:int,A:list<float> as A_2,"<,":json,b:string>,l:json,x:list<struct<a:int,b:bool>>,y:json`},
		{Inference{Nested: true}, many, "m:map<struct<n:int>>"},
		{Inference{Cells: cells}, []string{
			`{"n":"-7","zip":"007","tel":"+4722334455","f":"+3.5","comma":"1.234,5","b":"TRUE","d":"2026-03-04","t":"2026-03-04","us":"03/04/2026","part":"12E4"}`,
			`{"n":"0","zip":"123","f":"0.5","b":"false","d":null,"t":"2026-03-04 10:00:00"}`},
			"n:int,zip:string,tel:string,f:float,comma:float,b:bool,d:date,t:timestamp,us:string,part:string"},
	} {
		c.in.Version = Version2
		for _, r := range c.records {
			c.in.Add([]byte(r))
		}
		got := c.in.Columns(Parquet)
		if again, err := ParseColumns(got); got != c.want || err != nil || JoinColumns(again) != got {
			t.Errorf("got  %s, %v\nwant %s", got, err, c.want)
		}
	}
}

func TestAGuessedTypeLosesNoSpelling(t *testing.T) {
	e := newEncoder(must(New(Config{Format: Parquet, Columns: "n:int,d:date", KeepCodes: true})))
	for _, body := range []string{`{"n":"007"}`, `{"d":"2026-03-04 10:00:00"}`} {
		if _, err := encode(e, nil, body); err == nil || !strings.Contains(err.Error(), "would lose") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestEncodingsSuitTheValues(t *testing.T) {
	var records []string
	for i := range 5000 {
		records = append(records, fmt.Sprintf(`{"id":%d,"kind":"k%d","code":%d,"name":"n%d"}`, i, i%3, i*i%7*1e9, i))
	}
	for table, want := range map[bool]string{false: "DELTA_BINARY_PACKED RLE_DICTIONARY RLE_DICTIONARY PLAIN PLAIN", true: "PLAIN RLE_DICTIONARY RLE_DICTIONARY PLAIN PLAIN"} {
		f := must(New(Config{Format: Parquet, Version: Version2, Table: table, Columns: "id:int,kind,code:int,name"}))
		meta := open(fileOf(t, f, records...)).Metadata()
		var got []string
		for _, c := range meta.RowGroups[0].Columns {
			got = append(got, c.MetaData.Encoding[1].String())
		}
		if extra := meta.Schema[5].LogicalType.String(); strings.Join(got, " ") != want || (extra == "STRING") != table {
			t.Errorf("table %t: got %s, and %s for JSON", table, got, extra)
		}
	}
}

func TestStats(t *testing.T) {
	f := must(New(Config{Format: Parquet, Columns: "n:int,s,d:decimal(9,2),e:decimal(38,0),l:list<int>,o:struct<b:bool>"}))
	long := strings.Repeat("é", smallRowGroup) // Its row group stays apart.
	file := join(t, f,
		fileOf(t, f, `{"n":-1,"s":"","d":1.28,"e":-129,"l":[1,2]}`, `{"n":7,"o":{"b":true}}`),
		fileOf(t, f, `{"n":258,"s":"`+long+`","d":-1,"e":5}`))
	stats := must(ReadStats(Part{bytes.NewReader(file), int64(len(file))}))
	var got []string
	for _, c := range stats.Columns {
		got = append(got, fmt.Sprintf("%d: %d of %d null, %x to %x, %t", c.ID, c.Nulls, c.Values, c.Lower, c.Upper, c.Lower != nil))
	}
	want := []string{
		"1: 0 of 3 null, ffffffffffffffff to 0201000000000000, true",
		fmt.Sprintf("2: 1 of 3 null,  to %x, true", long[:62]+"ê"),
		"3: 1 of 3 null, 9c to 0080, true",
		"4: 1 of 3 null, ff7f to 05, true",
		"8: 2 of 4 null,  to , false",
		"9: 2 of 3 null, 01 to 01, true",
		"7: 3 of 3 null,  to , false",
	}
	if diff := cmp.Diff(want, got); diff != "" || stats.Records != 3 || len(stats.Offsets) != 2 {
		t.Errorf("%d records at %v: %s", stats.Records, stats.Offsets, diff)
	}
}
