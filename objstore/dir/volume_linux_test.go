package dir

import "testing"

func TestOnlyAKernelThatReportsErrorsSyncsAVolume(t *testing.T) {
	for release, want := range map[string]bool{"4.18.0-553.el8": false, "5.15.0-91-generic": false, "5.17.1": true, "6.1.0-rc1": true, "": false} {
		if reportsSyncErrors(release) != want {
			t.Errorf("%q: want %t", release, want)
		}
	}
}
