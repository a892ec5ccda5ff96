package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millrace/millrace/internal/app/cli"
	"github.com/millrace/millrace/internal/streams"
	"github.com/millrace/millrace/internal/testkit/natstest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"millrace": func() {
		code := cli.Main()
		if code != 0 {
			fmt.Fprintln(os.Stderr, "exit", code) // a script cannot see the code itself
		}
		os.Exit(code)
	}})
}

// TestScripts runs the commands as a user would. In a script, `nats` starts a
// server and sets NATS_URL, `stream NAME SUBJECT` adds a stream to it, and
// `pub SUBJECT BODY...` publishes and wants an ack. `eventually GLOB` waits for a file, and
// `stored TEXT` wants the text in a stream of keyed state.
func TestScripts(t *testing.T) {
	type key struct{}
	client := func(ts *testscript.TestScript) *jetstream.JetStream { return ts.Value(key{}).(*jetstream.JetStream) }
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Values[key{}] = new(jetstream.JetStream)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"nats": func(ts *testscript.TestScript, _ bool, _ []string) {
				server := natstest.Start(t)
				*client(ts) = server.JetStream()
				ts.Setenv("NATS_URL", server.URL())
			},
			"eventually": func(ts *testscript.TestScript, _ bool, args []string) {
				for start := time.Now(); time.Since(start) < natstest.Deadline; time.Sleep(10 * time.Millisecond) {
					if found, _ := filepath.Glob(ts.MkAbs(args[0])); len(found) > 0 {
						return
					}
				}
				ts.Fatalf("%s never came", args[0])
			},
			"stream": func(ts *testscript.TestScript, _ bool, args []string) {
				_, err := (*client(ts)).CreateStream(t.Context(), jetstream.StreamConfig{Name: args[0], Subjects: args[1:]})
				ts.Check(err)
			},
			"stored": func(ts *testscript.TestScript, absent bool, args []string) {
				found, js := false, *client(ts)
				for _, name := range natstest.StreamNames(t, js, jetstream.WithStreamListSubject("millrace.*.state.>")) {
					stream := streams.Bind(js, name)
					for m := new(streams.Message); m != nil; {
						found = found || strings.Contains(string(m.Data), args[0])
						var err error
						m, err = stream.Next(t.Context(), ">", m.Seq+1)
						ts.Check(err)
					}
				}
				if found == absent {
					ts.Fatalf("%q is stored: %t", args[0], found)
				}
			},
			"pub": func(ts *testscript.TestScript, refused bool, args []string) {
				for _, body := range args[1:] {
					if _, err := (*client(ts)).Publish(t.Context(), args[0], []byte(body)); (err != nil) != refused {
						ts.Fatalf("publishing %s: %v", strings.Join(args, " "), err)
					}
				}
			},
		},
	})
}
