// Package browsertest drives Chromium, from PATH, over the DevTools protocol on a
// pipe. A test that asks for it fails if it cannot run: nothing is skipped.
package browsertest

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

// Screen is a device and its colour scheme.
type Screen struct {
	Width, Height int
	Touch, Dark   bool
}

// Tab is a browser with one tab. It is for one goroutine.
type Tab struct {
	t        testing.TB
	requests *os.File
	answers  *os.File
	reader   *bufio.Reader
	session  string
	last     int
}

type object = map[string]any

// Start runs a browser until the test ends.
func Start(t testing.TB) *Tab {
	t.Helper()
	b := &Tab{t: t}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--hide-scrollbars",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	in, requests, err := os.Pipe()
	b.must(err)
	answers, out, err := os.Pipe()
	b.must(err)
	b.requests, b.answers, b.reader = requests, answers, bufio.NewReader(answers)
	cmd := exec.Command("chromium", args...)
	cmd.ExtraFiles, cmd.Env = []*os.File{in, out}, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
	proctest.DieWithParent(cmd)
	b.must(cmd.Start())
	b.must(in.Close())
	b.must(out.Close())
	t.Cleanup(func() {
		_ = requests.Close() // on which it exits
		_ = cmd.Wait()
		_ = answers.Close()
	})

	var opened struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &opened)
	b.call("Target.attachToTarget", object{"targetId": opened.TargetID, "flatten": true}, &opened)
	b.session = opened.SessionID
	b.call("Runtime.enable", object{}, nil)
	return b
}

func (b *Tab) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("Chromium: %v", err)
	}
}

// call fails the test for any exception that the page has thrown meanwhile.
func (b *Tab) call(method string, params object, result any) {
	b.t.Helper()
	b.last++
	request := object{"id": b.last, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	data, err := json.Marshal(request)
	b.must(err)
	_, err = b.requests.Write(append(data, 0))
	b.must(err)
	b.must(b.answers.SetReadDeadline(time.Now().Add(proctest.Deadline)))
	for {
		data, err := b.reader.ReadBytes(0)
		b.must(err)
		var m struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		b.must(json.Unmarshal(data[:len(data)-1], &m))
		switch {
		case m.Method == "Runtime.exceptionThrown":
			b.t.Errorf("the page threw %s", m.Params)
		case m.ID != b.last:
		case m.Error != nil:
			b.t.Fatalf("%s: %s", method, m.Error)
		case result == nil:
			return
		default:
			b.must(json.Unmarshal(m.Result, result))
			return
		}
	}
}

// Open loads a page on a screen.
func (b *Tab) Open(url string, s Screen) {
	b.t.Helper()
	scheme := "light"
	if s.Dark {
		scheme = "dark"
	}
	b.call("Emulation.setDeviceMetricsOverride", object{"width": s.Width, "height": s.Height, "deviceScaleFactor": 1, "mobile": s.Touch}, nil)
	b.call("Emulation.setTouchEmulationEnabled", object{"enabled": s.Touch}, nil)
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	b.Eval("window.left = true")
	b.call("Page.navigate", object{"url": url}, nil)
	b.Await(`!window.left && document.readyState === "complete"`)
}

// Eval returns the value of a script's last expression, as a string.
func (b *Tab) Eval(script string) string {
	b.t.Helper()
	var answer struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": "{" + script + "}", "returnByValue": true}, &answer)
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", script, answer.ExceptionDetails)
	}
	var text string
	if json.Unmarshal(answer.Result.Value, &text) != nil {
		return string(answer.Result.Value)
	}
	return text
}

// Await waits until an expression is true.
func (b *Tab) Await(condition string) {
	b.t.Helper()
	proctest.Eventually(b.t, condition, func() bool { return b.Eval(condition) == "true" })
}

// Tap scrolls to the element that an expression gives, and touches its middle.
func (b *Tab) Tap(element string) {
	b.t.Helper()
	var at object
	b.must(json.Unmarshal([]byte(b.Eval(`const e = `+element+`; e.scrollIntoView({block: "center"});
		const r = e.getBoundingClientRect(); JSON.stringify({x: r.x + r.width / 2, y: r.y + r.height / 2})`)), &at))
	b.call("Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []object{at}}, nil)
	b.call("Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []object{}}, nil)
}

// Screenshot saves the whole page as NAME.png, which go test -artifacts keeps.
func (b *Tab) Screenshot(name string) {
	b.t.Helper()
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &shot)
	b.must(os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), shot.Data, 0o600))
}
