package versioned

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnmarshal(t *testing.T) {
	for data, want := range map[string]string{
		`{"v":1,"n":1}`:   "<nil>",
		`{"v":2,"n":1}`:   "<nil>",
		`{"n":"x","v":3}`: "it has version 3, and this build reads up to version 2: upgrade Millrace",
		`{"v":2,"n":"x"}`: "cannot unmarshal string",
		`{"n":1}`:         "it has no version",
		`{"v":-1}`:        "it has no version",
		`{"v":3`:          "unexpected end",
	} {
		into := struct{ V, N int }{V: 1}
		err := Unmarshal([]byte(data), &into, &into.V, 2)
		if !strings.Contains(fmt.Sprint(err), want) || IsNewer(err) != strings.Contains(want, "upgrade") {
			t.Errorf("%s gave %v, want %s", data, err, want)
		}
	}
}
