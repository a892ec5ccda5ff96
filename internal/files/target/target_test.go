package target_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMessage(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error that says %q", err, part)
	}
}

func open(t *testing.T, url string, config target.Config) *target.Target {
	t.Helper()
	opened, err := target.Open(url, config)
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func TestParse(t *testing.T) {
	here, err := os.Getwd()
	must(t, err)
	for url, want := range map[string]string{
		"s3://lake":         "s3://lake",
		"s3://lake/":        "s3://lake",
		"s3://lake/a/%20b/": "s3://lake/a/%20b",
		"out/../a b/":       filepath.Join(here, "a b"),
	} {
		if got, err := target.Parse(url); err != nil || got.String() != want {
			t.Errorf("Parse(%q) = %v, %v, want %s", url, got, err, want)
		}
	}
	for _, url := range []string{"", "s3://", "s3:/lake", "S3://lake", "s3://lake//a", "s3://lake/a/../b", "s3://ann:hunter2@lake", "s3://ann:hun/hunter2@lake", "ftp://ann:hunter2@host"} {
		if got, err := target.Parse(url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v, %v, want an error with no secret", url, got, err)
		}
	}
}

func TestAllowList(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(os.Mkdir("out", 0o777), os.Mkdir("private", 0o777),
		os.Symlink("../private", "out/away"), os.Symlink("../nowhere", "out/dangling"), os.Symlink("out", "alias")))
	list, err := target.ParseAllowList([]string{"alias/", "not/yet", "s3://lake/out", "s3://whole"})
	must(t, err)
	for url, allowed := range map[string]bool{
		"out": true, "out/a/b": true, "alias/a": true, "not/yet/a": true, "private/../out": true,
		"outer": false, ".": false, "not": false, "out/../private": false,
		"out/away": false, "out/away/new": false, "out/dangling/a": false,
		"s3://lake/out": true, "s3://lake/out/a": true, "s3://whole": true, "s3://whole/a": true,
		"s3://lake/outer": false, "s3://lake": false, "s3://lakes/out": false, "s3://wholesale": false,
	} {
		if err := list.Check(url); (err == nil) != allowed || !allowed && !errors.Is(err, target.ErrNotAllowed) {
			t.Errorf("%s: got %v, want allowed = %t", url, err, allowed)
		}
	}
	wantMessage(t, list.Check("s3://lake/out/../other"), `".."`)
	if _, err := target.Open("out/away", target.Config{Allow: list}); !errors.Is(err, target.ErrNotAllowed) {
		t.Errorf("Open gave %v", err)
	}
	must(t, target.AllowList(nil).Check("private"))
}

func TestProbeLeavesNothing(t *testing.T) {
	config := target.Config{S3: storetest.Fake(t, nil).Config()}
	for _, url := range []string{filepath.Join(t.TempDir(), "new"), "s3://lake/out"} {
		opened := open(t, url, config)
		must(t, opened.Probe(t.Context()))
		storetest.WantKeys(t, opened, "")
	}
	wantMessage(t, open(t, "s3://absent", config).Probe(t.Context()), "does not exist")
}

func TestProbeRefusesAStoreThatIgnoresConditions(t *testing.T) {
	endpoint := storetest.Fake(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("If-None-Match")
		next.ServeHTTP(w, r)
	})
	opened := open(t, "s3://lake/out", target.Config{S3: endpoint.Config()})
	wantMessage(t, opened.Probe(t.Context()), "ignores If-None-Match")
	storetest.WantKeys(t, opened, "")
}
