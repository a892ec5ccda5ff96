package embedded

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// repairStreams finishes what a kill interrupted. The server replaces a stream's
// configuration and then its checksum, and passes over a stream whose two files
// disagree as if it had never been. The configuration itself is whole or absent.
func repairStreams(dataDir string) error {
	dir := filepath.Join(dataDir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
	streams, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, stream := range streams {
		err = errors.Join(err, repairChecksum(filepath.Join(dir, stream.Name())))
	}
	return err
}

func repairChecksum(dir string) error {
	var stream struct{ Name string }
	config, err := os.ReadFile(filepath.Join(dir, server.JetStreamMetaFile))
	if err != nil || json.Unmarshal(config, &stream) != nil || stream.Name != filepath.Base(dir) {
		return nil //nolint:nilerr // never made, half deleted or damaged: the server's to judge
	}
	key := sha256.Sum256([]byte(stream.Name))
	hash, err := highwayhash.NewDigest64(key[:])
	if err != nil {
		return err
	}
	_, _ = hash.Write(config) // a hash takes any bytes
	path, want := filepath.Join(dir, server.JetStreamMetaFileSum), hex.EncodeToString(hash.Sum(nil))
	if have, err := os.ReadFile(path); err == nil && string(have) == want {
		return nil
	}
	return os.WriteFile(path, []byte(want), 0o600)
}
