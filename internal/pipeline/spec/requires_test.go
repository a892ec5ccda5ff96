package spec

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func given(t *testing.T, args string) Spec {
	t.Helper()
	s, err := fromYAML("name: p\nto: out", strings.Fields(args)...)
	if err == nil {
		err = s.Normalize()
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// firstParquet is what the first release stored for --format parquet --window 1m.
func firstParquet(t *testing.T) (s Spec) {
	t.Helper()
	const stored = `{"name":"p","to":"out","prefix":"part","shard-template":"-W-P-SSSSS-of-NNNNN","suffix":".parquet","format":"parquet",
		"compression":"none","window":60000000000,"bundle-size":33554432,"bundle-interval":10000000000,"output-retention":604800000000000,"replicas":1}`
	if err := json.Unmarshal([]byte(stored), &s); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestANewDefaultMakesNoOldPipelineLookDifferent(t *testing.T) {
	old, same := firstParquet(t), given(t, "--format parquet --window 1m")
	if same.Compression == old.Compression || len(Diff(old, same)) > 0 || !same.HasFingerprint(old.Fingerprint()) {
		t.Errorf("the same command gives %s, and differs by %v", same.Compression, Diff(old, same))
	}
	other := given(t, "--format parquet --window 1m --compression zstd")
	if len(Diff(old, other)) != 1 || other.HasFingerprint(old.Fingerprint()) {
		t.Errorf("another command differs by %v", Diff(old, other))
	}
	if plain := given(t, "--format parquet --window 1m --compression none"); len(Diff(same, plain)) != 1 {
		t.Errorf("the old default, given to a new pipeline, differs by %v", Diff(same, plain))
	}
}

func TestAnEditKeepsOldDefaultsAndFollowsDerivedOnes(t *testing.T) {
	old := firstParquet(t)
	next, err := old.Edited(func(s *Spec) error { s.Window /= 60; return nil })
	if err != nil || next.Compression != "none" || len(next.Requires) > 0 || next.BundleInterval != next.Window/4 {
		t.Errorf("got %+v, %v", next, err)
	}
}

func TestWhatIsNewIsRequired(t *testing.T) {
	for args, want := range map[string][]Requirement{
		"--window 1m --compression gzip --key k --aggregate count": nil,
		"--destination country={geo.country}/x-{id}":               nil,
		"--destination country={country}":                          {Folders2},
		"--destination dt=%F/{geo.country}":                        {Folders2},
		"--destination c={geo.country} --drop geo":                 {Folders2, "shaping"},
		"--destination c={geo.country} --format parquet":           {Folders2, Parquet2},
		"--format csv":                                   {CSV2},
		"--format csv --columns a:int,b":                 {CSV2},
		"--format csv --columns a:int,b:json":            nil,
		"--format csv --columns a:int,b --keep-formulas": nil,
		"--stream S --start ALL":                         nil,
		"--stream S --start new --stop 5":                {"start", "stop"},
	} {
		if s := given(t, args); !slices.Equal(s.Requires, want) || len(s.Beyond(Supported())) > 0 {
			t.Errorf("%s requires %v", args, s.Requires)
		}
	}
}

func TestAPrintedSpecGivesTheSameSettings(t *testing.T) {
	for _, s := range []Spec{
		firstParquet(t),
		given(t, "--format parquet --prefix no --suffix #.pq --destination {a}/%Y --file-size 1000 --window 90m --lateness 10s"),
		given(t, "--stream 007 --subjects a.*,b.> --start 2026-03-04t10:00:00+01:00 --key k --aggregate count --max-dropped 2.5 --skip-shuffle"),
	} {
		text, err := s.YAML()
		if err != nil {
			t.Fatal(err)
		}
		read, err := ReadAll(text)
		if err != nil {
			t.Fatal(err)
		}
		applied, err := s.Edited(func(s *Spec) error { *s = read[0]; return nil })
		if err != nil || read[0].Normalize() != nil || len(Diff(s, applied)) > 0 || read[0].Fingerprint() != s.Fingerprint() {
			t.Errorf("%s gave %v, %v", text, Diff(s, applied), err)
		}
	}
}
