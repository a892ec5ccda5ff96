//go:build integration

package integration

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/s3"
)

// wantStoreError fails the test unless err says want or, if want is empty, is nil.
func wantStoreError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want %s", err, cmp.Or(want, "none"))
	}
}

func probeTarget(t *testing.T, url string, config s3.Config) error {
	opened, err := target.Open(url, target.Config{S3: config})
	if err != nil {
		return err
	}
	defer opened.Close()
	return opened.Probe(t.Context())
}

func TestStoreOnMinIO(t *testing.T) {
	server := miniotest.Start(t)
	config := server.Config()
	config.Region = ""

	t.Run("UploadsOfKilledProcessesGo", func(t *testing.T) {
		for _, key := range []string{"killed/temp/a", "killed/final", "killed/streamed", "killed/foreign"} {
			_, err := server.Client.NewMultipartUpload(t.Context(), storetest.Bucket, key, minio.PutObjectOptions{})
			wantStoreError(t, err, "")
		}
		s := storetest.Open(t, "killed", config)
		from := storetest.Put(t, s, "temp/b", storetest.Noise(1, 5*storetest.MiB))
		wantStoreError(t, s.Copy(t.Context(), []objstore.Copy{{To: "final", From: []objstore.Info{from, from}}}), "")
		storetest.Put(t, s, "streamed", storetest.Noise(2, 9*storetest.MiB))
		wantStoreError(t, s.Sweep(t.Context(), "temp/"), "")
		if open := server.OpenUploads(); !slices.Equal(open, []string{"killed/foreign"}) {
			t.Errorf("the open uploads are %q, want only the foreign one", open)
		}
	})

	t.Run("ProbeSaysWhatIsWrong", func(t *testing.T) {
		wantStoreError(t, probeTarget(t, "s3://lake/probed", config), "")
		storetest.WantKeys(t, storetest.Open(t, "probed", config), "")
		wantStoreError(t, probeTarget(t, "s3://absent/out", config), `the bucket "absent" does not exist`)

		wrongSecret, wrongKey := config, config
		wrongSecret.SecretAccessKey, wrongKey.AccessKeyID = "another-dummy", "nobody"
		wantStoreError(t, probeTarget(t, "s3://lake/out", wrongSecret), "refuses the credentials")
		wantStoreError(t, probeTarget(t, "s3://lake/out", wrongKey), "refuses the credentials")

		storetest.Put(t, storetest.Open(t, "", config), "out", "foreign")
		wantStoreError(t, probeTarget(t, "s3://lake/out", config), "stands where a folder is needed")
	})

	t.Run("DocumentedPermissionsSuffice", func(t *testing.T) { testDocumentedPermissions(t, server) })

	t.Run("AStoreOutlastsARestart", func(t *testing.T) {
		s := storetest.Open(t, "restart", config)
		storetest.Put(t, s, "a", "kept")
		server.Stop()
		wantStoreError(t, s.Check(t.Context()), "cannot reach S3 at "+server.URL)
		server.Restart()
		storetest.Want(t, s, "a", "kept")
	})
}

// testDocumentedPermissions does each role's work under the policy in the docs, and no more.
func testDocumentedPermissions(t *testing.T, server *miniotest.MinIO) {
	page, err := os.ReadFile("../docs/stores.md")
	wantStoreError(t, err, "")
	var roles []s3.Config
	for _, policy := range regexp.MustCompile("(?s)```json\n(\\{\"Version.*?)```").FindAllStringSubmatch(string(page), -1) {
		role, err := credentials.NewSTSAssumeRole(server.URL, credentials.STSAssumeRoleOptions{
			AccessKey: storetest.AccessKey, SecretKey: storetest.SecretKey, Policy: policy[1],
		})
		wantStoreError(t, err, "")
		keys, err := role.GetWithContext(nil)
		wantStoreError(t, err, "")
		config := server.Config()
		config.Region = ""
		config.AccessKeyID, config.SecretAccessKey, config.SessionToken = keys.AccessKeyID, s3.Secret(keys.SecretAccessKey), s3.Secret(keys.SessionToken)
		roles = append(roles, config)
		if !strings.Contains(policy[1], "s3:GetBucketLocation") {
			t.Error("a policy does not let the region be asked for, which a process without AWS_REGION does first")
		}
	}
	if len(roles) != 3 {
		t.Fatalf("the docs have %d policies, want the finalizer's, the writer's and a reader's", len(roles))
	}
	ctx := t.Context()
	finalizer, writer, reader := storetest.Open(t, "orders", roles[0]), storetest.Open(t, "orders", roles[1]), storetest.Open(t, "orders", roles[2])

	wantStoreError(t, probeTarget(t, "s3://lake/orders", roles[0]), "")
	wantStoreError(t, target.Claim(ctx, finalizer, target.Owner{Pipeline: "orders", ID: "1"}), "")

	_, err = target.ReadOwner(ctx, writer)
	wantStoreError(t, err, "")
	from := storetest.Put(t, writer, commit.TempDir+"a", storetest.Noise(1, 9*storetest.MiB))
	wantStoreError(t, writer.Delete(ctx, []string{storetest.Put(t, writer, commit.TempDir+"late", "x").Key}), "")
	wantStoreError(t, writer.Sweep(ctx, commit.TempPrefix("orders", "1")), "")
	wantStoreError(t, writer.Create(ctx, "final", nil), "access is denied")

	wantStoreError(t, finalizer.Copy(ctx, []objstore.Copy{{To: "final", From: []objstore.Info{from, from}}}), "")
	wantStoreError(t, finalizer.Sweep(ctx, commit.TempDir), "")

	_, err = target.Verify(ctx, reader)
	wantStoreError(t, err, "")
	wantStoreError(t, reader.Delete(ctx, []string{"final"}), "access is denied")
	joins, err := format.New(format.Config{})
	if err != nil {
		t.Fatal(err)
	}
	wantStoreError(t, target.Clear(ctx, finalizer, joins), "")
	if _, err := target.ReadOwner(ctx, reader); !errors.Is(err, objstore.ErrNotFound) {
		t.Errorf("after Clear: %v", err)
	}
}

func TestStoreOverTLSWithEncryption(t *testing.T) {
	server := miniotest.StartTLS(t)
	untrusting := server.Config()
	untrusting.CABundle = ""
	wantStoreError(t, probeTarget(t, "s3://lake", untrusting), "set AWS_CA_BUNDLE")

	for encryption, key := range map[string]string{"AES256": "", "aws:kms": miniotest.KMSKey} {
		config := server.Config()
		config.Encryption, config.KMSKeyID = encryption, key
		wantStoreError(t, probeTarget(t, "s3://lake", config), "")

		s := storetest.Open(t, encryption, config)
		data := storetest.Noise(1, 9*storetest.MiB)
		large, small := storetest.Put(t, s, "large.gz", data), storetest.Put(t, s, "small", "x")
		wantStoreError(t, s.Create(t.Context(), "created.gz", nil), "")
		wantStoreError(t, s.Copy(t.Context(), []objstore.Copy{
			{To: "copied.gz", From: []objstore.Info{small}},
			{To: "gathered.gz", From: []objstore.Info{small, small}},
			{To: "parts.gz", From: []objstore.Info{large, small, small}},
		}), "")
		storetest.Want(t, s, "parts.gz", append(data, "xx"...))
		for _, name := range []string{"large.gz", "created.gz", "copied.gz", "gathered.gz", "parts.gz"} {
			info, err := server.Client.StatObject(t.Context(), storetest.Bucket, encryption+"/"+name, minio.StatObjectOptions{})
			wantStoreError(t, err, "")
			if got := info.Metadata.Get("X-Amz-Server-Side-Encryption"); got != encryption || info.ContentType != "application/gzip" {
				t.Errorf("%s is %s, encrypted by %q; want application/gzip, by %q", name, info.ContentType, got, encryption)
			}
		}
	}
}
