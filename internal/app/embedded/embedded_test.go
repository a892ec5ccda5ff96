package embedded

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

func open(t *testing.T, dir string) (*Server, jetstream.JetStream) {
	t.Helper()
	s, err := Open(t.Context(), Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	conn, err := s.Connect(nats.ReconnectWait(0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		t.Fatal(err)
	}
	return s, js
}

func TestASecondOpenJoinsAndTakesOver(t *testing.T) {
	dir := t.TempDir()
	first, js := open(t, dir)
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"}); err != nil {
		t.Fatal(err)
	}
	second, js := open(t, dir)
	if _, err := js.Stream(t.Context(), "S"); err != nil || second.running != nil {
		t.Fatalf("the second runs %v; the stream: %v", second.running, err)
	}
	first.Close()
	if _, err := streams.Bind(js, "S").Info(t.Context()); err != nil {
		t.Fatalf("after the first has gone: %v", err)
	}
}

func TestOnlyTheOwnerOfTheDirectoryCanConnect(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	if !strings.HasPrefix(s.address.Address, "127.0.0.1:") {
		t.Errorf("listening on %s", s.address.Address)
	}
	if conn, err := nats.Connect(s.address.Address); err == nil {
		conn.Close()
		t.Error("connected without the token")
	}
	if info, err := os.Stat(filepath.Join(dir, addressFile)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file: %v, %v", info, err)
	}
}
