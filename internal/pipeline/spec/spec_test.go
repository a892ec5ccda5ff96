package spec

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func fromYAML(text string, args ...string) (Spec, error) {
	var s Spec
	flags := s.Flags()
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	err := ReadYAML([]byte(text), flags)
	return s, err
}

func TestYAMLIsReadAsFlagsAre(t *testing.T) {
	want := Spec{
		Name:      "007",
		Source:    Source{Stream: "S", Subjects: []string{"a.*", "b.>"}},
		Files:     Files{To: "out", Destination: "{a}/dt=%Y", FileSize: 128 << 20, SkipIfEmpty: true},
		EventTime: EventTime{Window: 48 * time.Hour},
		Keyed:     Keyed{Key: "no", KeyGroups: 10, Aggregate: "count,sum(x)", MaxDropped: 2.5},
	}
	text := `---
name: 007
stream: S
subjects: [a.*, "b.>"]
to: elsewhere
destination: "{a}/dt=%Y" # quoted
file-size: 128 MiB
skip-if-empty: yes
window: 2d
lateness:
key: no
key-groups: 010
aggregate:
  - count
  - sum(x)
max-dropped: 2.5%
---
`
	for name, text := range map[string]string{"plain": text, "from Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		got, err := fromYAML(text, "--to", "out")
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(Spec{}, adoption{})); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestMistakesInYAMLAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"to: a\nkey_groups: 4": "line 2: key_groups: unknown field; the nearest is key-groups",
		"to: a\nto: b":         "given twice",
		"destination: {type}":  "quote one",
		"window: 60":           "with its unit",
		"file-size: 1,5GB":     "want a size",
		"shards: 0":            "at least 1",
		"to: a\n---\nto: b":    "second document",
		"- to":                 "field: value",
		"# nothing":            "empty",
	} {
		if _, err := fromYAML(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestNormalizeRefusesWhatCannotWork(t *testing.T) {
	for args, want := range map[string]string{
		"":                                        "nothing to do",
		"--to o --name a.b":                       "letters, digits",
		"--to o --key k":                          "--key has no effect without --aggregate or --handler",
		"--aggregate count":                       "needs --key",
		"--key k --aggregate median(x)":           "median",
		"--key k --handler h --shards 2":          "--shards has no effect without --to",
		"--to o --lateness 1s":                    "without --window",
		"--to o --subjects a":                     "without --stream",
		"--to o --stream S --subjects a..b":       "not a subject",
		"--to o --stream S --external":            "one source",
		"--to o --external --window 1m":           "unwindowed",
		"--to o --format avro":                    "choose one of jsonl",
		"--to o --columns a:int":                  "--format csv",
		"--to o --window 1500ms":                  "whole seconds",
		"--to o --shards 2 --file-size 1MiB":      "one of them",
		"--to o --window 1m --shard-template -SS": "W",
		"--to o --shards 2 --shard-template -NN":  "S",
		"--to o --destination {a":                 "{",
		"--to o --timezone Mars/Olympus":          "Mars",
	} {
		s, err := fromYAML("name: p", strings.Fields(args)...)
		if err == nil {
			err = s.Normalize()
		}
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}

// A target holds the fingerprint of the run that wrote it, so a later build must compute the same.
func TestFingerprintIsStableAndLeavesTuningOut(t *testing.T) {
	s := Spec{Name: "a", Files: Files{To: "here", Compression: "gzip"}, Keyed: Keyed{Key: "k", Aggregate: "count"}}
	tuned := s
	tuned.Name, tuned.To, tuned.BundleSize, tuned.OnMisaligned = "b", "there", 1<<20, "drop"
	for _, s := range []Spec{s, tuned} {
		if err := s.Normalize(); err != nil || s.Fingerprint() != "4a2b645c1fdceb27ca9636282b2721f1" {
			t.Errorf("%s has fingerprint %s, %v", s.Name, s.Fingerprint(), err)
		}
	}
}
