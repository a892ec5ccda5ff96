package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/control"
)

// folders is the number of destinations of temp objects, and so of parts in a bundle.
const folders = 8

func finalizeJobs() []job {
	return []job{{
		"plan", "100,000 FileResults gathered and planned, in a process that does nothing else",
		[]side{{"millrace", plan(100_000), often}},
		[]figure{absolute("millrace", seconds, atMost(2)), absolute("millrace", peak, atMost(256))},
	}, {
		"finalize-dir", "100,000 temp objects of 1 KiB finalized in a directory",
		[]side{{"millrace", finalize(100_000, inDirectory), once}, {"bare", bareLinks(100_000), once}},
		[]figure{relative("millrace", "bare", seconds, atMost(3))},
	}, {
		"finalize-10k", "10,000 temp objects of 1 KiB finalized on MinIO, and with 30 ms added to each request",
		[]side{{"millrace", finalize(10_000, (*trial).s3Target), often}, {"bare", bareCopies(10_000), often}, {"30ms", finalize(10_000, farAway), often}},
		[]figure{relative("millrace", "bare", seconds, atMost(1.15), atMost(1.05)), relative("30ms", "millrace", seconds, atMost(1.5), atMost(1.1))},
	}, {
		"finalize-100k", "100,000 temp objects of 1 KiB finalized on MinIO",
		[]side{{"millrace", finalize(100_000, (*trial).s3Target), once}, {"bare", bareCopies(100_000), once}},
		[]figure{relative("millrace", "bare", seconds, atMost(1.15), atMost(1.05))},
	}}
}

func inDirectory(t *trial) string { return t.path("out") }

func farAway(t *trial) string {
	to := t.s3Target()
	t.useEndpoint(t.delayed(t.job.bucket.address, 30*time.Millisecond))
	return to
}

// temps is a number of temp objects, as external writers would leave them: in
// whole bundles, with one object and one FileResult for each destination.
type temps int

func (t *trial) temps(n int) temps { return temps(max(1, t.scaled(n)/folders) * folders) }

func tempName(i int) string {
	return commit.TempName(commit.TempDir+pipeline+"/", int64(i/folders), "a1f0", i%folders)
}

func tempContent(i int) []byte { return fmt.Appendf(nil, "{\"id\":\"%01014d\"}\n", i) }

func tempDestination(i int) string { return "type=t" + strconv.Itoa(i%folders) }

func (n temps) finalName(i int) string {
	return fmt.Sprintf("%s/part-%05d-of-%05d.jsonl", tempDestination(i), i/folders, n/folders)
}

func tempResult(i int) commit.FileResult {
	content := tempContent(i)
	return commit.FileResult{
		Bundle: int64(i / folders), Attempt: "a1f0", Part: i % folders, Parts: folders, Destination: tempDestination(i),
		Files: []commit.File{{Temp: tempName(i), Size: int64(len(content)), Records: 1, SHA256: commit.Checksum(content)}},
	}
}

func (t *trial) inParallel(n int, do func(i int) error) {
	group, ctx := errgroup.WithContext(t.ctx)
	group.SetLimit(parallelRequests)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	t.must(errors.Join(group.Wait(), t.ctx.Err()))
}

func (t *trial) stage(to string, n temps) {
	if prefix, ok := strings.CutPrefix(to, bucketURL); ok {
		t.inParallel(int(n), func(i int) error {
			content := tempContent(i)
			_, err := t.job.bucket.Client.PutObject(t.ctx, bucketName, prefix+"/"+tempName(i), bytes.NewReader(content),
				int64(len(content)), minio.PutObjectOptions{DisableContentSha256: true})
			return err
		})
		return
	}
	t.must(os.MkdirAll(filepath.Dir(filepath.Join(to, tempName(0))), 0o755))
	for i := range int(n) {
		t.must(os.WriteFile(filepath.Join(to, tempName(i)), tempContent(i), 0o644))
	}
}

// checkFinal requires exactly the final names, the right bytes in a sample of
// them, and no temp object. To read them all would take as long as the job.
func (t *trial) checkFinal(to string, n temps) {
	files := map[string]dataFile{}
	for _, f := range t.dataFiles(to) {
		files[f.name] = f
	}
	t.require(len(files) == int(n), "%d files stand, not %d", len(files), n)
	t.require(len(t.dataFiles(to+"/"+filepath.Dir(tempName(0)))) == 0, "temp objects are left")
	for i := range int(n) {
		f, want := files[n.finalName(i)], tempContent(i)
		t.require(f.size == int64(len(want)), "%s is missing, or has another size", n.finalName(i))
		if i%(int(n)/500+1) == 0 {
			file, err := f.open()
			t.must(err)
			var got bytes.Buffer
			_, err = got.ReadFrom(file)
			t.must(errors.Join(err, file.Close()))
			t.require(bytes.Equal(got.Bytes(), want), "%s does not hold temp object %d", f.name, i)
		}
	}
}

// finalize times a finalizer from its start, with the FileResults unread, to the pipeline's end.
func finalize(full int, target func(*trial) string) func(*trial) {
	return func(t *trial) {
		n, to, c := t.temps(full), target(t), t.startNATS(1, unsynced)
		t.command(c, "create", pipeline, "--external", "--to", to)
		t.stage(to, n)
		c.load(func(send func(*nats.Msg)) {
			for i := range int(n) {
				send(&nats.Msg{Subject: "millrace." + pipeline + ".results." + commit.Token(tempDestination(i)), Data: tempResult(i).Encode()})
			}
		})
		c.startSyncing()
		t.command(c, "end", pipeline, "--bundles", strconv.Itoa(int(n)/folders))
		var finalizer *process
		t.measure(int(n), func() *process {
			finalizer = t.service(c, control.Finalizer)
			t.command(c, "wait", pipeline)
			return finalizer
		})
		finalizer.stop()
		t.checkFinal(to, n)
	}
}

func bareLinks(full int) func(*trial) {
	return func(t *trial) {
		n, to := t.temps(full), t.path("out")
		t.stage(to, n)
		t.measure(int(n), func() *process {
			for i := range folders {
				t.must(os.Mkdir(filepath.Join(to, tempDestination(i)), 0o755))
			}
			for i := range int(n) {
				t.must(os.Link(filepath.Join(to, tempName(i)), filepath.Join(to, n.finalName(i))))
			}
			for i := range int(n) {
				t.must(os.Remove(filepath.Join(to, tempName(i))))
			}
			return nil
		})
		t.checkFinal(to, n)
	}
}

func bareCopies(full int) func(*trial) {
	return func(t *trial) {
		n, to, b := t.temps(full), t.s3Target(), t.bucket()
		t.stage(to, n)
		objects := make([]minio.ObjectInfo, n)
		for i := range objects {
			objects[i].Key = t.name + "/" + tempName(i)
		}
		batches := slices.Collect(slices.Chunk(objects, 1000))
		t.measure(int(n), func() *process {
			t.inParallel(int(n), func(i int) error {
				_, err := b.CopyObject(t.ctx, bucketName, objects[i].Key, bucketName, t.name+"/"+n.finalName(i),
					nil, minio.CopySrcOptions{}, minio.PutObjectOptions{})
				return err
			})
			t.inParallel(len(batches), func(i int) error {
				results, err := b.RemoveObjectsWithIter(t.ctx, bucketName, slices.Values(batches[i]), minio.RemoveObjectsOptions{})
				if err != nil {
					return err
				}
				for result := range results {
					err = errors.Join(err, result.Err)
				}
				return err
			})
			return nil
		})
		t.checkFinal(to, n)
	}
}

func plan(full int) func(*trial) {
	return func(t *trial) {
		n := t.temps(full)
		var results []byte
		for i := range int(n) {
			results = append(append(results, bytes.TrimSpace(tempResult(i).Encode())...), '\n')
		}
		file := t.writeFile(t.path("results"), string(results))
		self, err := os.Executable()
		t.must(err)
		var child *process
		t.measure(int(n), func() *process {
			child = t.exec(self, "-gather", file)
			return child
		})
		planned, err := commit.DecodePlan(child.output())
		t.must(err)
		want := make([]string, n)
		for i := range want {
			want[i] = n.finalName(i)
		}
		t.require(slices.Equal(slices.Sorted(slices.Values(planned.Names())), slices.Sorted(slices.Values(want))), "the plan has the wrong names")
	}
}

// gatherAndPlan prints the stored form of the plan for a file of FileResults.
func gatherAndPlan(path string) error {
	file, openErr := os.Open(path)
	destination, destinationErr := naming.ParseDestination("")
	name, nameErr := naming.ParseFileName("part", "-SSSSS-of-NNNNN", ".jsonl", false)
	if err := errors.Join(openErr, destinationErr, nameErr); err != nil {
		return err
	}
	defer file.Close()
	gatherer := commit.NewGatherer(commit.Config{Pipeline: pipeline, PipelineID: "id", External: true, Destination: destination, FileName: name})
	lines, results := bufio.NewScanner(file), int64(0)
	for ; lines.Scan(); results++ {
		err := gatherer.Add(lines.Bytes())
		for more := true; more && err == nil; {
			_, more, err = gatherer.Next()
		}
		if err != nil {
			return err
		}
	}
	gatherer.Expect(results / folders)
	round := gatherer.Freeze()
	if round == nil {
		return errors.Join(lines.Err(), errors.New(gatherer.Waiting()))
	}
	planned, err := round.Plan()
	if err == nil {
		_, err = os.Stdout.Write(planned.Encode())
	}
	return err
}
