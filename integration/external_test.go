//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/proctest"
	"github.com/millrace/millrace/internal/testkit/storetest"
)

// pythonWriter starts the example.
func pythonWriter(t *testing.T, shell proctest.Shell, args ...string) *proctest.Process {
	t.Helper()
	script, err := filepath.Abs("../examples/external-writer/writer.py")
	if err != nil {
		t.Fatal(err)
	}
	return shell.Exec(needProgram(t, "python3", "Debian's python3"), append([]string{"-I", script}, args...)...)
}

func putInput(t *testing.T, shell proctest.Shell, name, content string) string {
	t.Helper()
	path := filepath.Join(shell.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestExternalWriterInPython(t *testing.T) {
	store := miniotest.Start(t)
	shell := proctest.NewShell(t, store.Env()...).With("NATS_URL=" + proctest.StartNATS(t).URL())
	shell.Start("millrace", "finalizer")
	const paris, lyon, odd = `{"country":"FR","city":"Paris"}` + "\n", `{"country":"FR","city":"Lyon"}` + "\n", `{"country":"../é"}` + "\n"
	monday, holiday, tuesday := putInput(t, shell, "monday", paris+odd), putInput(t, shell, "holiday", ""), putInput(t, shell, "tuesday", lyon)

	for name, to := range map[string]string{"bucket": "s3://lake/day sales", "folder": filepath.Join(shell.Dir, "out")} {
		if early := pythonWriter(t, shell, name, to, "1", holiday).Want(1); !strings.Contains(early.Stderr(), "has the pipeline been created?") {
			t.Errorf("before create, it says %q", early.Stderr())
		}
		shell.Run("millrace", "create", name, "--external", "--to", to)
		// Out of order, and one bundle twice.
		for _, bundle := range [][]string{{"2", tuesday}, {"0", monday}, {"0", monday}, {"1", holiday}} {
			pythonWriter(t, shell, name, to, bundle[0], bundle[1], "--by", "country").Want(0)
		}
		shell.Run("millrace", "end", name, "--bundles", "3")
		shell.Run("millrace", "wait", name)
		shell.Run("millrace", "verify", to)

		files, err := target.Open(to, target.Config{S3: store.Config()})
		if err != nil {
			t.Fatal(err)
		}
		want := []string{"country=..%2F%C3%A9/part-00000-of-00001.jsonl", "country=FR/part-00000-of-00002.jsonl", "country=FR/part-00001-of-00002.jsonl"}
		storetest.WantKeys(t, files, "country=", want...)
		for i, content := range []string{odd, paris, lyon} {
			storetest.Want(t, files, want[i], content)
		}
		storetest.WantKeys(t, files, "_millrace/temp/")
		files.Close()
	}
}
