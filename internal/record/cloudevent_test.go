package record

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/binding/format"
	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	"github.com/google/go-cmp/cmp"
)

// sdkWriter takes an event from the SDK's binding layer as its NATS transports
// do: attributes go into headers unencoded, and a structured event gets no
// content type.
type sdkWriter struct{ Message }

func (w *sdkWriter) Start(context.Context) error { w.Header = header(); return nil }
func (w *sdkWriter) End(context.Context) error   { return nil }

func (w *sdkWriter) SetAttribute(a spec.Attribute, value any) error {
	return w.SetExtension(a.Name(), value)
}

func (w *sdkWriter) SetExtension(name string, value any) error {
	text, err := types.Format(value)
	w.Header["ce-"+name] = []string{text}
	return err
}

func (w *sdkWriter) SetData(data io.Reader) (err error) {
	w.Data, err = io.ReadAll(data)
	return err
}

func (w *sdkWriter) SetStructuredEvent(_ context.Context, _ format.Format, data io.Reader) error {
	return w.SetData(data)
}

func TestEventsFromTheGoSDK(t *testing.T) {
	modes := map[string]func(context.Context) context.Context{"binary": binding.WithForceBinary, "structured": binding.WithForceStructured}
	for _, c := range []struct {
		name, contentType string
		data              any
		user              string
	}{
		{"JSON", event.ApplicationJSON, map[string]any{"id": 7, "user": map[string]string{"name": "ann"}}, "ann"},
		{"JSON as bytes", event.ApplicationJSON, []byte(`{"id":7,"user":{"name":"ann"}}`), "ann"},
		{"text", event.TextPlain, "two\nlines", ""},
		{"bytes", "application/octet-stream", []byte{0, 0xff, '\n'}, ""},
		{"no data", "", nil, ""},
	} {
		for mode, force := range modes {
			t.Run(c.name+"/"+mode, func(t *testing.T) {
				sent := event.New()
				sent.SetID("e-1")
				sent.SetSource("https://shop.example/orders")
				sent.SetType("order.placed")
				sent.SetSubject("50% off café")
				sent.SetTime(time.Date(2026, 3, 4, 10, 15, 30, 5, time.UTC))
				sent.SetExtension("partitionkey", "ann")
				if c.data != nil {
					if err := sent.SetData(c.contentType, c.data); err != nil {
						t.Fatal(err)
					}
				}
				var w sdkWriter
				if _, err := binding.Write(force(t.Context()), binding.ToMessage(&sent), &w, &w); err != nil {
					t.Fatal(err)
				}
				if (len(w.Header) > 0) != (mode == "binary") {
					t.Fatalf("the SDK sent the headers %v", w.Header)
				}

				paths := []string{"ce:type", "type", "id", "ce:time", "ce:subject", "ce:partitionkey", "data.user.name", "user.name"}
				want := []string{"order.placed", "order.placed", "e-1", "2026-03-04T10:15:30.000000005Z", "50% off café", "ann", c.user, c.user}
				s := scanned(t, &w.Message, paths...)
				for i, path := range paths {
					if got := s.Value(i).Text(nil); string(got) != want[i] {
						t.Errorf("%s = %q, want %q", path, got, want[i])
					}
				}

				var stored event.Event
				if err := json.Unmarshal(s.JSON(), &stored); err != nil {
					t.Fatalf("the SDK cannot read %s: %v", s.JSON(), err)
				}
				if stored.Context.String() != sent.Context.String() || !bytes.Equal(stored.Data(), sent.Data()) {
					t.Errorf("stored %v\nsent %v", stored, sent)
				}
				if mode == "structured" && !bytes.Equal(s.JSON(), w.Data) {
					t.Errorf("%s lost its bytes: %s", w.Data, s.JSON())
				}
			})
		}
	}
}

func TestBinaryEventAsSpecified(t *testing.T) {
	m := &Message{
		Header: header("Ce-Specversion", "1.0", "CE-ID", `"a\"b"`, "ce-subject", "Euro%20%E2%82%AC", "ce-odd", "%C0%A0",
			"Content-Type", "application/ld+json", "Nats-Msg-Id", "1"),
		Data: []byte("[{\n \"a\": 1.50\n}, {}]\n"),
	}
	const want = `{"datacontenttype":"application/ld+json","id":"a\"b","odd":"%C0%A0","specversion":"1.0","subject":"Euro €","data":[{"a":1.50},{}]}`
	if got := scanned(t, m).JSON(); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	s := newScanner(t)
	if err := s.Scan(&Record{Msg: m, Data: m.Data}); err != nil || string(s.JSON()) != want {
		t.Errorf("a rebuilt record gives %s, %v", s.JSON(), err)
	}
}

func TestBadBinaryEvents(t *testing.T) {
	for _, c := range []struct{ name, value, body, reason string }{
		{"ce-datacontenttype", "application/json", `1,"id":"other"`, "the CloudEvent's data: invalid JSON"},
		{"ce-data", "x", `{}`, "reserved name"},
		{"CE-SPECVERSION", "0.3", `{}`, "two values"},
		{"ce-id", "\xff", `{}`, "not valid UTF-8"},
	} {
		records := slices.Collect(Split(&Message{Header: header("ce-specversion", "1.0", c.name, c.value), Data: []byte(c.body)}))
		wantError(t, newScanner(t).Scan(&records[0]), c.reason)
	}
}

func TestBatchOfEvents(t *testing.T) {
	m := &Message{
		Header: header("Content-Type", "application/cloudevents-batch+json", "ce-specversion", "1.0"),
		Data:   []byte(`[{"specversion":"1.0","id":"1","data":{"n":5}},{"specversion":"1.0","id":"2"},{"id":"3","data":{"n":6}}]`),
	}
	s := newScanner(t, "ce:id", "n")
	var got []string
	for r := range Split(m) {
		if err := s.Scan(&r); err != nil {
			t.Fatal(err)
		}
		got = append(got, string(s.Value(0).Text(nil))+"/"+string(s.Value(1).Raw))
	}
	if diff := cmp.Diff([]string{"1/5", "2/", "/"}, got); diff != "" {
		t.Error(diff)
	}
}
