package s3_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/s3"
)

const mib = storetest.MiB

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMessage(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error that says %q", err, part)
		}
	}
}

func open(t *testing.T, intercept storetest.Interceptor) *s3.Store {
	return storetest.Open(t, "some/prefix", storetest.Fake(t, intercept).Config()).LimitCopies(10 * mib)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>refused</Message></Error>", code)
}

func isCopy(r *http.Request) bool { return r.Header.Get("X-Amz-Copy-Source") != "" }

func copyOne(t *testing.T, s objstore.Store, to string, from ...objstore.Info) error {
	return s.Copy(t.Context(), []objstore.Copy{{To: to, From: from}})
}

func TestAcceptance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) objstore.Store { return open(t, nil) })
}

func TestAPutLandsAndItsReplyIsLost(t *testing.T) {
	t.Parallel()
	var lost sync.Map
	var own412 atomic.Int32
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodPut {
			next.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		if _, again := lost.LoadOrStore(r.URL.Path, true); !again {
			panic(http.ErrAbortHandler)
		}
		if reply.Code == http.StatusPreconditionFailed {
			own412.Add(1)
		}
		w.WriteHeader(reply.Code)
	})
	storetest.Put(t, s, "temp", "data")
	storetest.Want(t, s, "temp", "data")
	must(t, s.Create(t.Context(), "plan", []byte("ours")))
	storetest.Want(t, s, "plan", "ours")
	if own412.Load() == 0 {
		t.Error("the retried create never met its own first try")
	}
}

func TestA412WhoseCauseCannotBeReadIsNotErrExists(t *testing.T) {
	t.Parallel()
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet {
			refuse(w, http.StatusBadRequest, "Unreadable")
			return
		}
		next.ServeHTTP(w, r)
	})
	must(t, s.Create(t.Context(), "plan", []byte("ours")))
	if err := s.Create(t.Context(), "plan", []byte("ours")); err == nil || errors.Is(err, objstore.ErrExists) {
		t.Errorf("got %v, want the read's error", err)
	}
}

func TestACopyFailsInsideHTTP200(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"whole": 10, "in parts": 10*mib + 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var failures, uploads atomic.Int32
			s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				switch query := r.URL.Query(); {
				case isCopy(r) && failures.Add(-1) >= 0:
					refuse(w, http.StatusOK, "InternalError")
					return
				case r.Method == http.MethodPost && query.Has("uploads"):
					uploads.Add(1)
				case r.Method != http.MethodPut && query.Has("uploadId"):
					uploads.Add(-1)
				}
				next.ServeHTTP(w, r)
			})
			data := storetest.Noise(1, size)
			from := storetest.Put(t, s, "temp", data)

			failures.Store(1000)
			if copyOne(t, s, "final", from) == nil {
				t.Fatal("the failed copy was reported as done")
			}
			storetest.WantKeys(t, s, "", "temp")
			if uploads.Load() != 0 {
				t.Errorf("%d uploads were left open", uploads.Load())
			}

			failures.Store(2)
			must(t, copyOne(t, s, "final", from))
			storetest.Want(t, s, "final", data)
		})
	}
}

var deletedKey = regexp.MustCompile(`<Key>(.*?)</Key>`)

// bulkDeletes answers bulk deletes with the code that verdict gives each key, and notes the others as gone.
func bulkDeletes(gone *sync.Map, verdict func(key string) string) storetest.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if r.Method == http.MethodDelete {
			refuse(w, http.StatusBadRequest, "InvalidArgument")
			return
		}
		body, _ := io.ReadAll(r.Body)
		keys := deletedKey.FindAllStringSubmatch(string(body), -1)
		if len(keys) > 1000 {
			refuse(w, http.StatusBadRequest, "MalformedXML")
			return
		}
		fmt.Fprint(w, "<DeleteResult>")
		for _, key := range keys {
			if code := verdict(key[1]); code != "" {
				fmt.Fprintf(w, "<Error>%s<Code>%s</Code></Error>", key[0], code)
				continue
			}
			gone.Store(key[1], true)
			fmt.Fprintf(w, "<Deleted>%s</Deleted>", key[0])
		}
		fmt.Fprint(w, "</DeleteResult>")
	}
}

func TestABulkDeleteRefuses2Of2500Keys(t *testing.T) {
	t.Parallel()
	var gone sync.Map
	var busy atomic.Bool
	s := open(t, bulkDeletes(&gone, func(key string) string {
		switch {
		case strings.HasSuffix(key, "/0007"):
			return "AccessDenied"
		case strings.HasSuffix(key, "/2499"):
			return "InvalidArgument" // which minio-go does not pass on
		case strings.HasSuffix(key, "/1500") && !busy.Swap(true):
			return "InternalError"
		}
		return ""
	}))
	keys := make([]string, 2500)
	for i := range keys {
		keys[i] = fmt.Sprintf("temp/%04d", i)
	}
	wantMessage(t, s.Delete(t.Context(), keys), "2 of 2500", "temp/0007", "temp/2499")
	count := 0
	for range gone.Range {
		count++
	}
	if count != 2498 {
		t.Errorf("%d keys went, want 2498", count)
	}
}

func TestABulkDeleteFailsInsideHTTP200(t *testing.T) {
	t.Parallel()
	var failed atomic.Bool
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("delete") && !failed.Swap(true) {
			refuse(w, http.StatusOK, "InternalError")
			return
		}
		next.ServeHTTP(w, r)
	})
	storetest.Put(t, s, "a", "x")
	must(t, s.Delete(t.Context(), []string{"a"}))
	storetest.WantKeys(t, s, "")
}

func TestTheBucketForbidsOverwrites(t *testing.T) {
	t.Parallel()
	var written sync.Map
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			if _, again := written.LoadOrStore(r.URL.Path, true); again {
				refuse(w, http.StatusForbidden, "AccessDenied")
				return
			}
		}
		next.ServeHTTP(w, r)
	})
	a, b := storetest.Put(t, s, "a", "a"), storetest.Put(t, s, "b", "b")
	for range 2 {
		storetest.Put(t, s, "a", "a")
		must(t, copyOne(t, s, "one", a))
		must(t, copyOne(t, s, "joined", a, b))
	}
	if err := copyOne(t, s, "one", b); !errors.Is(err, objstore.ErrExists) {
		t.Errorf("got %v, want ErrExists", err)
	}
}

func TestLargeSourcesAreJoinedOnTheServer(t *testing.T) {
	t.Parallel()
	var gets, wholeCopies atomic.Int32
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/temp") {
			gets.Add(1)
		}
		if isCopy(r) && !r.URL.Query().Has("uploadId") {
			wholeCopies.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	large, small := storetest.Put(t, s, "temp/large", storetest.Noise(1, 10*mib+1)), storetest.Put(t, s, "temp/small", "x")
	must(t, copyOne(t, s, "joined", large, small))
	must(t, copyOne(t, s, "over-the-limit", large))
	if gets.Load() != 0 || wholeCopies.Load() != 0 {
		t.Errorf("%d gets and %d copies in one request, want none", gets.Load(), wholeCopies.Load())
	}
}

func TestABrokenDownloadGoesOnButNeverMixesVersions(t *testing.T) {
	t.Parallel()
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet || r.Header.Get("Range") != "" {
			next.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		for name, values := range reply.Header() {
			w.Header()[name] = values
		}
		_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2])
	})
	data := storetest.Noise(1, 100_000)
	storetest.Put(t, s, "a", data)
	storetest.Want(t, s, "a", data)

	object, err := s.Open(t.Context(), "a")
	must(t, err)
	defer object.Close()
	storetest.Put(t, s, "a", storetest.Noise(2, len(data)))
	_, err = io.ReadAll(object)
	wantMessage(t, err, "replaced")
}

func TestACancelledListingIsNotTakenForWhole(t *testing.T) {
	t.Parallel()
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.RawQuery += "&max-keys=1"
		next.ServeHTTP(w, r)
	})
	storetest.Put(t, s, "a", "x")
	storetest.Put(t, s, "b", "x")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range s.List(ctx, "") {
		cancel()
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("the listing ended with %v", last)
	}
}

func TestSweepAbortsUploadsThatWereLeftOpen(t *testing.T) {
	t.Parallel()
	var dead atomic.Bool
	var aborted sync.Map
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodDelete && r.URL.Query().Has("uploadId") {
			if dead.Load() {
				refuse(w, http.StatusForbidden, "AccessDenied")
				return
			}
			aborted.Store(strings.TrimPrefix(r.URL.Path, "/lake/some/prefix/"), true)
		}
		next.ServeHTTP(w, r)
	})
	dead.Store(true)
	for _, key := range []string{"temp/a", "temporary"} {
		body := io.MultiReader(bytes.NewReader(make([]byte, 9*mib)), iotest.ErrReader(io.ErrClosedPipe))
		wantMessage(t, s.Put(t.Context(), key, body, -1), io.ErrClosedPipe.Error())
	}
	dead.Store(false)
	must(t, s.Sweep(t.Context(), "temp/"))
	_, inside := aborted.Load("temp/a")
	_, outside := aborted.Load("temporary")
	if !inside || outside {
		t.Errorf("aborted inside the folder: %t, outside: %t", inside, outside)
	}
}

func TestPayloadsAreSignedOnlyWhereNothingElseGuardsThem(t *testing.T) {
	t.Parallel()
	var signed atomic.Value
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		signed.Store(r.Header.Get("X-Amz-Content-Sha256"))
		next.ServeHTTP(w, r)
	})
	if storetest.Put(t, s, "a", "data"); signed.Load() != "UNSIGNED-PAYLOAD" {
		t.Errorf("on loopback the payload's hash is %s", signed.Load())
	}
	s.SignBodies()
	if storetest.Put(t, s, "a", "data"); signed.Load() != fmt.Sprintf("%x", sha256.Sum256([]byte("data"))) {
		t.Errorf("the payload's hash is %s", signed.Load())
	}
}

// writesObject reports whether r makes an object: a put, a copy or a completion.
func writesObject(r *http.Request) bool {
	return r.Method == http.MethodPut && !r.URL.Query().Has("uploadId") || r.Method == http.MethodPost && r.URL.Query().Has("uploadId")
}

func TestACopyReplacesNothingWhereTheStoreHonoursTheCondition(t *testing.T) {
	t.Parallel()
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if writesObject(r) && r.Header.Get("If-None-Match") == "*" && strings.HasSuffix(r.URL.Path, "/taken") {
			refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
			return
		}
		next.ServeHTTP(w, r)
	})
	storetest.Put(t, s, "taken", "theirs")
	small, large := storetest.Put(t, s, "small", "ours"), storetest.Put(t, s, "large", storetest.Noise(1, 5*mib))
	for _, from := range [][]objstore.Info{{small}, {small, small}, {large, small}} {
		if err := copyOne(t, s, "taken", from...); !errors.Is(err, objstore.ErrExists) {
			t.Errorf("from %v: got %v, want ErrExists", from, err)
		}
		storetest.Want(t, s, "taken", "theirs")
	}
	must(t, copyOne(t, s, "taken", storetest.Put(t, s, "same", "theirs")))
}

func TestAStoreThatRefusesConditionalCopiesStillCopies(t *testing.T) {
	t.Parallel()
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isCopy(r) && r.Header.Get("If-None-Match") != "" {
			refuse(w, http.StatusNotImplemented, "NotImplemented")
			return
		}
		next.ServeHTTP(w, r)
	})
	must(t, copyOne(t, s, "final", storetest.Put(t, s, "temp", "data")))
	storetest.Want(t, s, "final", "data")
}

func TestAJoinIsStreamedWherePartsMustBeEqual(t *testing.T) {
	t.Parallel()
	var copied sync.Map // the uploads with a copied part, whose sizes differ here
	var refusals atomic.Int32
	s := open(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		upload := r.URL.Query().Get("uploadId")
		if isCopy(r) {
			copied.Store(upload, true)
		}
		if _, uneven := copied.Load(upload); uneven && writesObject(r) {
			refusals.Add(1)
			refuse(w, http.StatusBadRequest, "InvalidPart")
			return
		}
		next.ServeHTTP(w, r)
	})
	a, b := storetest.Noise(1, 5*mib), storetest.Noise(2, 6*mib)
	from := []objstore.Info{storetest.Put(t, s, "a", a), storetest.Put(t, s, "b", b), storetest.Put(t, s, "c", "c")}
	for _, to := range []string{"first", "second"} {
		must(t, copyOne(t, s, to, from...))
		storetest.Want(t, s, to, string(a)+string(b)+"c")
	}
	if refusals.Load() != 1 {
		t.Errorf("%d joins were refused, want only the first", refusals.Load())
	}
}
