package export_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/state/export"
	"github.com/millrace/millrace/internal/versioned"
)

func TestAnyCutOrChangedByteIsRefused(t *testing.T) {
	var file bytes.Buffer
	w, err := export.NewWriter(&file, export.Header{Stream: "S", Through: 7})
	if err = errors.Join(err, w.Add(export.Keys, []byte("one")), w.Add(export.Seen, nil), w.Close()); err != nil {
		t.Fatal(err)
	}
	var items []string
	read := func(data []byte) error {
		_, err := export.Read(bytes.NewReader(data), func(export.Header) error { return nil },
			func(_ export.Kind, item []byte) error { items = append(items, string(item)); return nil })
		return err
	}
	whole := file.Bytes()
	if err := read(whole); err != nil || !slices.Equal(items, []string{"one", ""}) {
		t.Fatalf("read %q: %v", items, err)
	}
	for i := range whole {
		changed := bytes.Clone(whole)
		if changed[i] ^= 0x81; read(changed) == nil || read(whole[:i]) == nil {
			t.Errorf("a file that is cut or changed at byte %d is taken", i)
		}
	}
	if read(append(bytes.Clone(whole), 0)) == nil {
		t.Error("a file with more after its end is taken")
	}
	if err := read(bytes.Replace(whole, []byte(`"v":2`), []byte(`"v":3`), 1)); !versioned.IsNewer(err) {
		t.Errorf("a newer file gives %v", err)
	}
}
