// Package weedtest runs a real SeaweedFS, from PATH, on loopback for one test: a
// second S3 store, which also has an Iceberg REST catalog.
package weedtest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// SeaweedFS is a running server that has storetest.Bucket.
type SeaweedFS struct {
	storetest.Endpoint
	// Catalog is the URL of its REST catalog.
	Catalog string

	shell  proctest.Shell
	master string
}

// Warehouse is the table bucket that StartCatalog makes.
const Warehouse = "warehouse"

// Start runs a server until the test ends.
func Start(t testing.TB) *SeaweedFS {
	t.Helper()
	return start(t, "-s3.config=users.json")
}

// StartCatalog runs one that has Warehouse. It has no users, since its catalog would then want signed requests.
func StartCatalog(t testing.TB) *SeaweedFS {
	t.Helper()
	s := start(t, "-s3.iam=false")
	s.shell.Stdin = strings.NewReader("s3tables.bucket -create -name " + Warehouse + " -account admin\n")
	t.Log(s.shell.Exec("weed", "shell", "-master="+s.master).Want(0).Stdout())
	return s
}

func start(t testing.TB, access string) *SeaweedFS {
	t.Helper()
	s := &SeaweedFS{shell: proctest.NewShell(t)}
	users := filepath.Join(s.shell.Dir, "users.json")
	err := os.WriteFile(users, fmt.Appendf(nil, `{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`,
		storetest.AccessKey, storetest.SecretKey), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100",
		"-volume.minFreeSpace=0", "-master.peers=none", "-s3", access, "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	ports := map[string]string{}
	for _, name := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port", "s3.port.grpc", "s3.port.iceberg"} {
		_, ports[name], _ = net.SplitHostPort(proctest.Address(t))
		args = append(args, "-"+name+"="+ports[name])
	}
	s.URL, s.Catalog = "http://127.0.0.1:"+ports["s3.port"], "http://127.0.0.1:"+ports["s3.port.iceberg"]
	s.master = "127.0.0.1:" + ports["master.port"] + "." + ports["master.port.grpc"]
	server, store := s.shell.Exec("weed", args...), storetest.Open(t, "", s.Config())
	proctest.Eventually(t, "SeaweedFS to take a write", func() bool {
		if server.Exited() {
			t.Fatal("SeaweedFS has exited")
		}
		return store.MakeBucket(t.Context()) == nil && store.Create(t.Context(), "ready", []byte("x")) == nil
	})
	return s
}
