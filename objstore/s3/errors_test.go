package s3_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/s3"
)

func TestAnUnreachableEndpointIsNamed(t *testing.T) {
	t.Parallel()
	endpoint := storetest.Fake(t, func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	wantMessage(t, storetest.Open(t, "", endpoint.Config()).Check(t.Context()), "cannot reach S3 at "+endpoint.URL, "AWS_ENDPOINT_URL")
}

func TestAMissingBucketIsNotAMissingObject(t *testing.T) {
	t.Parallel()
	s, err := s3.Open("absent", "", storetest.Fake(t, nil).Config())
	must(t, err)
	defer s.Close()
	_, statErr := s.Stat(t.Context(), "a")
	_, openErr := s.Open(t.Context(), "a")
	for _, err := range []error{statErr, openErr, s.Check(t.Context()), s.Create(t.Context(), "a", nil), s.Delete(t.Context(), []string{"a"})} {
		wantMessage(t, err, `the bucket "absent" does not exist`)
		if errors.Is(err, objstore.ErrNotFound) {
			t.Errorf("%v is ErrNotFound", err)
		}
	}
}

func TestAnObjectStandsWhereTheFolderIsWanted(t *testing.T) {
	t.Parallel()
	config := storetest.Fake(t, nil).Config()
	storetest.Put(t, storetest.Open(t, "", config), "out", "foreign")
	for _, prefix := range []string{"out", "out/below/"} {
		wantMessage(t, storetest.Open(t, prefix, config).Check(t.Context()), `the object "out" stands where a folder is needed`)
	}
	must(t, storetest.Open(t, "outer", config).Check(t.Context()))
}

func TestAServerThatEchoesLeaksNoSecret(t *testing.T) {
	t.Parallel()
	config := storetest.Fake(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintln(w, "bad request:", r.Header.Get("X-Amz-Security-Token"), storetest.SecretKey)
	}).Config()
	config.SessionToken = "dummy-session-token"
	err := storetest.Open(t, "", config).Create(t.Context(), "a", nil)
	wantMessage(t, err, "bad request")
	text := fmt.Sprintf("%v %+v %#v", err, config, config)
	if strings.Contains(text, "dummy-session-token") || strings.Contains(text, storetest.SecretKey) {
		t.Errorf("a secret shows in %s", text)
	}
}
