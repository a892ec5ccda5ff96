package embedded

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAStreamOutlivesAKillBetweenItsConfigurationAndItsChecksum(t *testing.T) {
	for name, interrupt := range map[string]func(checksum string) error{
		"create": os.Remove,
		"update": func(checksum string) error { return os.WriteFile(checksum, []byte("0123456789abcdef"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			first, js := open(t, dir)
			if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"}); err != nil {
				t.Fatal(err)
			}
			if _, err := js.Publish(t.Context(), "S", []byte("kept")); err != nil {
				t.Fatal(err)
			}
			js.Conn().Close()
			first.Close()
			if err := interrupt(filepath.Join(dir, "jetstream", "$G", "streams", "S", "meta.sum")); err != nil {
				t.Fatal(err)
			}
			_, js = open(t, dir)
			if stream, err := js.Stream(t.Context(), "S"); err != nil || stream.CachedInfo().State.Msgs != 1 {
				t.Fatalf("the stream or its message is gone: %v", err)
			}
		})
	}
}
