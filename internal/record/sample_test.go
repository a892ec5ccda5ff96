package record

import "testing"

func TestFieldSampleNamesTheNearestField(t *testing.T) {
	const records = `{"country":"FR","created_at":1,"user":{"name":"ann"},"Unit Price":2,"région":3} {"rare":null}`
	for _, c := range []struct{ contentType, body, path, want string }{
		{"", records, "country", ""},
		{"", records, "rare", ""},
		{"", "not JSON", "country", ""},
		{"", records, "Country", "no `Country`; the records have `country`"},
		{"", records, "contry", "no `contry`; the records have `country`"},
		{"", records, "createdAt", "no `createdAt`; the records have `created_at`"},
		{"", records, "created", "no `created`; the records have `created_at`"},
		{"", records, "unit_price", "no `unit_price`; the records have `Unit Price`"},
		{"", records, "region", "no `region`; the records have `région`"},
		{"", records, "name", "no `name`; the records have `user.name`"},
		{"", records, "user.nmae", "no `user.nmae`; the records have `user.name`"},
		{"", `{"b":{"c":1},"d":2}`, "total", "no `total`; the records have `b`, `d`, `b.c`"},
		{"", `{}`, "a", "no `a`; the records have no fields"},
		{"", records, "ce:type", "no `ce:type`; the records are not CloudEvents"},
		{"", records, "subject:3", "no `subject:3`; the records' subjects have too few tokens"},
		{"application/json", records, "header:ContentType", "no `header:ContentType`; the records have `header:Content-Type`"},
		{"text/plain", "GET /", "status", "no `status`; the records are lines of text, whose one field is `line`"},
	} {
		sample, err := NewFieldSample(c.path, c.path)
		if err != nil {
			t.Fatal(err)
		}
		m := &Message{Subject: "a.b", Data: []byte(c.body)}
		if c.contentType != "" {
			m.Header = header("Content-Type", c.contentType)
		}
		for r := range Split(m) {
			sample.Add(&r)
		}
		var got string
		if err := sample.Err(); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.path, got, c.want)
		}
	}
}
