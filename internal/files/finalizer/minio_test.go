//go:build integration

package finalizer

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
)

// Unlike a directory, MinIO lets a copy overwrite, and an object hide a folder.
func TestOnMinIO(t *testing.T) {
	s, minio := newServer(t), miniotest.Start(t)
	s.open = func(t *testing.T, name string) objstore.Store { return storetest.Open(t, name, minio.Config()) }

	t.Run("halts", func(t *testing.T) { haltsBeforeAnythingMoves(t, s) })
	t.Run("taken names", func(t *testing.T) { laterCommitsLookForTakenNames(t, s) })
	t.Run("joins", func(t *testing.T) { joins(t, s) })
	t.Run("killed", func(t *testing.T) {
		eachWrite(t, func(t *testing.T, n int) bool {
			r := s.play(t, bounded())
			r.faults.FailOnce(nthWrite(n), faults.LoseReply)
			r.finish()
			r.wantOutput(bounded().want)
			return len(r.faults.Fired()) > 0
		})
	})
	t.Run("asleep", func(t *testing.T) {
		eachWrite(t, func(t *testing.T, n int) bool {
			r := s.play(t, sharded())
			slept := r.sleepThrough(nthWrite(n))
			r.wantOutput(sharded().want)
			return slept
		})
	})
	t.Run("large joins", func(t *testing.T) {
		r := s.rig(t, spec.Spec{Files: spec.Files{FileSize: 64 << 20}})
		large, small := strings.Repeat("x", 9<<20)+"\n", "y\n"
		r.write(0, piece{to: "copied", content: large}, piece{to: "streamed", content: small})
		r.write(0, piece{to: "copied", content: small}, piece{to: "streamed", content: large})
		r.end()
		r.finish()
		r.wantOutput(map[string]string{
			"copied/part-00000-of-00001.jsonl": large + small, "streamed/part-00000-of-00001.jsonl": small + large, "_SUCCESS": "",
		})
		same(t, "open uploads", len(minio.OpenUploads()), 0)
	})
}
