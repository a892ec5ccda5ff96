//go:build integration

// Package chaos tests the programs as their users run them: real processes, real NATS
// servers and a real MinIO, all on loopback. The tests kill, pause and disconnect them,
// and internal/testkit/oracle judges what comes out. They need minio, duckdb and nats on PATH.
package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"hash/fnv"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the events, and the order and length of the faults")
	rate     = flag.Int("rate", 2000, "events a second in TestChaos and TestFollow")
	window   = flag.Duration("window", 2*time.Second, "--window in TestChaos and TestFollow")
	lateness = flag.Duration("lateness", time.Second, "--lateness in TestChaos and TestFollow")
	patience = flag.Duration("patience", 5*time.Minute, "how long a pipeline may take to finish")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("with -seed %d: %v", *seed, err)
	}
}

// dice returns the seed's random numbers for one purpose.
func dice(purpose string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(purpose))
	return rand.New(rand.NewPCG(*seed, hash.Sum64()))
}

// sleepUpTo lets a random time pass. It shapes a fault; no check depends on it.
func sleepUpTo(random *rand.Rand, longest time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(longest))))
}

// background runs work until the test ends, or until stop, which waits for it.
func background(t *testing.T, work func(ctx context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

func writeInput(t *testing.T, shell proctest.Shell, name string, data []byte) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(shell.Dir, name), data, 0o600))
}

// finish ends a pipeline and waits until it is done. A time-out prints its status.
func finish(shell proctest.Shell, pipeline string) {
	shell.Run("millrace", "end", pipeline)
	wait := shell.Start("millrace", "wait", pipeline, "--timeout", patience.String())
	<-wait.Done()
	wait.Want(0)
}

// keyedResults returns a pipeline's state, and the dead letters of its keyed stage.
func keyedResults(shell proctest.Shell, pipeline string) (state, deadLetters []byte) {
	return []byte(shell.Run("millrace", "state", pipeline)), []byte(shell.Run("millrace", "dead-letters", pipeline, "--stage", "keyed"))
}

// stored yields the data of every message in the stream that takes the subject, in order.
func stored(t *testing.T, js jetstream.JetStream, subject string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var consumer jetstream.Consumer
		var last uint64
		proctest.Eventually(t, "a consumer of "+subject, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			name, err := js.StreamNameBySubject(ctx, subject)
			if err != nil {
				return false
			}
			stream, err := js.Stream(ctx, name)
			if err != nil || stream.CachedInfo().Cluster != nil && stream.CachedInfo().Cluster.Leader == "" {
				return false
			}
			last = stream.CachedInfo().State.LastSeq
			consumer, err = stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
			return err == nil
		})
		messages, err := consumer.Messages(jetstream.PullMaxBytes(8 << 20))
		must(t, err)
		defer messages.Stop()
		for seq := uint64(0); seq < last; {
			message, err := messages.Next(jetstream.NextMaxWait(proctest.Deadline))
			must(t, err)
			meta, err := message.Metadata()
			must(t, err)
			if seq = meta.Sequence.Stream; !yield(message.Data()) {
				return
			}
		}
	}
}

// folder is a target on MinIO, read without Millrace's code. It is an oracle.Bucket.
type folder struct {
	server *miniotest.MinIO
	name   string
}

func (f folder) url() string { return "s3://" + storetest.Bucket + "/" + f.name }

func (f folder) objects(under string) iter.Seq[minio.ObjectInfo] {
	options := minio.ListObjectsOptions{Prefix: f.name + "/" + under, Recursive: true}
	return f.server.Client.ListObjectsIter(context.Background(), storetest.Bucket, options)
}

// has reports whether any object's key starts so.
func (f folder) has(under string) bool {
	for object := range f.objects(under) {
		return object.Err == nil
	}
	return false
}

func (f folder) List() (map[string]string, error) {
	versions := map[string]string{}
	for object := range f.objects("") {
		if object.Err != nil {
			return nil, object.Err
		}
		versions[strings.TrimPrefix(object.Key, f.name+"/")] = object.ETag + object.LastModified.String()
	}
	for _, key := range f.server.OpenUploads() {
		if key, inside := strings.CutPrefix(key, f.name+"/"); inside {
			versions["_millrace/temp/"+key] = "an open upload"
		}
	}
	return versions, nil
}

func (f folder) Read(key string) ([]byte, error) {
	body, _, _, err := f.server.Client.GetObject(context.Background(), storetest.Bucket, f.name+"/"+key, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	return data, errors.Join(err, body.Close())
}

// download copies every object, those under _millrace too, to a new directory.
func (f folder) download(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	versions, err := f.List()
	must(t, err)
	for key := range versions {
		data, err := f.Read(key)
		must(t, err)
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, key)), 0o750))
		must(t, os.WriteFile(filepath.Join(dir, key), data, 0o600))
	}
	return dir
}

// query runs SQL in DuckDB, which may fetch no extension, and returns the rows.
func query[Row any](t *testing.T, dir, sql string) []Row {
	t.Helper()
	shell := proctest.NewShell(t)
	shell.Dir = dir
	const settings = "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false; SET TimeZone = 'UTC';"
	var rows []Row
	must(t, json.Unmarshal([]byte(shell.Exec("duckdb", "-json", "-c", settings+sql).Want(0).Stdout()), &rows))
	return rows
}
