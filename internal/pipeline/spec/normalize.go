package spec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// maxNameLength keeps a pipeline's stream names within a file name's length.
	maxNameLength = 64
	// maxShards is the most files that --shards may ask for in a destination.
	maxShards = 10_000
	// MaxKeyGroups is Flink's bound on maxParallelism.
	MaxKeyGroups = 32_768
	// maxReplicas is the most copies that JetStream keeps of a stream.
	maxReplicas = 5
)

// DefaultBundleSize is the size of a bundle with few destinations.
const DefaultBundleSize = 32 << 20

// Normalize fills in the defaults and checks every setting. Its error is an *Error.
func (s *Spec) Normalize() error {
	for _, step := range []func() error{
		s.normalizeBounds, s.normalizeWrite, s.checkStages, s.checkSource, s.normalizeTable, s.normalizeFiles, s.normalizeKeyed, s.normalizeDedupe,
		s.normalizeKeyedOutput, s.normalizeTuning, s.checkGrammars, s.normalizeShaping, s.normalizeOutputColumns,
	} {
		if err := step(); err != nil {
			return &Error{err}
		}
	}
	s.settle()
	return nil
}

// CheckName says whether name can be a pipeline's.
func CheckName(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_-]+$`).MatchString(name) || len(name) > maxNameLength {
		return Errorf("pipeline name %q: use 1 to %d letters, digits, - and _", name, maxNameLength)
	}
	return nil
}

func (s *Spec) checkStages() error {
	if err := CheckName(s.Name); err != nil {
		return err
	}
	if !s.HasFiles() && !s.HasKeyed() && s.Keyed == (Keyed{}) {
		return errors.New("the pipeline has nothing to do: give --to for files, or --key with --aggregate or --handler for keyed state")
	}
	return s.checkNeeds()
}

// checkNeeds refuses settings that would be ignored in silence.
func (s *Spec) checkNeeds() error {
	for _, one := range settings {
		if one.isSet(s) && len(one.needs) > 0 && !slices.ContainsFunc(one.needs, s.IsSet) {
			return fmt.Errorf("--%s has no effect without --%s", one.name, strings.Join(one.needs, " or --"))
		}
	}
	return nil
}

func (s *Spec) checkSource() error {
	switch {
	case s.Stream != "" && s.From != "", s.External && (s.Stream != "" || s.From != ""):
		return errors.New("a pipeline has one source: give only one of --stream, --from and --external")
	case s.External && s.Windowed():
		return errors.New("--external pipelines are unwindowed: drop --window")
	case s.External && s.HasKeyed():
		return errors.New("--external has no records for a keyed stage: drop --aggregate and --handler")
	case s.From == s.Name:
		return errors.New("--from names the pipeline itself")
	case strings.ContainsAny(s.Stream, " \t\r\n.*>/\\"):
		return fmt.Errorf("--stream %q is not a stream's name; subjects go in --subjects", s.Stream)
	case s.Stream == "":
		return nil
	}
	s.Subjects = slices.Clone(s.Subjects)
	filter := regexp.MustCompile(`^(([^\s.*>]+|\*)\.)*([^\s.*>]+|\*|>)$`)
	for i, subject := range s.Subjects {
		if s.Subjects[i] = strings.TrimSpace(subject); !filter.MatchString(s.Subjects[i]) {
			return fmt.Errorf("--subjects %q is not a subject such as orders.eu, orders.* or orders.>", subject)
		}
	}
	slices.Sort(s.Subjects)
	s.Subjects = slices.Compact(s.Subjects)
	return nil
}

func (s *Spec) normalizeFiles() error {
	if !s.HasFiles() {
		return nil
	}
	err := s.normalizeFormat()
	switch {
	case err != nil:
		return err
	case s.Shards > maxShards:
		return fmt.Errorf("--shards %d is above the limit of %d", s.Shards, maxShards)
	case s.Shards > 0 && s.FileSize > 0:
		return errors.New("--shards fixes the number of files and --file-size their size: give one of them")
	case s.Window%time.Second != 0:
		return fmt.Errorf("--window %s: use whole seconds, since files are named by their window's start", s.Window)
	}
	s.Prefix = cmp.Or(s.Prefix, "part")
	if s.BundleSize == 0 {
		s.BundleSize, s.SizedByDefault = DefaultBundleSize, true
	}
	if !s.Windowed() {
		s.ShardTemplate = cmp.Or(s.ShardTemplate, "-SSSSS-of-NNNNN")
		return nil
	}
	s.ShardTemplate = cmp.Or(s.ShardTemplate, "-W-P-SSSSS-of-NNNNN")
	s.BundleInterval = cmp.Or(s.BundleInterval, min(s.Window/4, 10*time.Second))
	return nil
}

func (s *Spec) normalizeKeyed() error {
	switch {
	case !s.HasKeyed():
		return nil
	case s.Aggregate != "" && s.Handler != "":
		return errors.New("give --aggregate or --handler, not both")
	case s.Key == "":
		return errors.New("a keyed stage needs --key, the field that holds each record's key")
	case s.KeyGroups > MaxKeyGroups:
		return fmt.Errorf("--key-groups %d is above the limit of %d", s.KeyGroups, MaxKeyGroups)
	}
	s.KeyGroups = cmp.Or(s.KeyGroups, 128)
	s.MaxDropped = cmp.Or(s.MaxDropped, 1)
	s.CommitInterval = cmp.Or(s.CommitInterval, 50*time.Millisecond)
	return errors.Join(
		choose("key-type", &s.KeyType, "string", "int32", "int64"),
		choose("partitioner", &s.Partitioner, "flink", "nats", "kafka"),
		choose("on-misaligned", &s.OnMisaligned, "fail", "drop", "dead-letter"))
}

func (s *Spec) normalizeTuning() error {
	s.OutputRetention = cmp.Or(s.OutputRetention, 7*24*time.Hour)
	if s.Replicas = cmp.Or(s.Replicas, 1); s.Replicas > maxReplicas {
		return fmt.Errorf("--replicas %d: NATS keeps at most %d", s.Replicas, maxReplicas)
	}
	return nil
}

// choose checks that *value is one of the choices; the first is the default.
func choose(name string, value *string, choices ...string) error {
	chosen := cmp.Or(strings.ToLower(strings.TrimSpace(*value)), choices[0])
	if !slices.Contains(choices, chosen) {
		return fmt.Errorf("--%s %q: choose one of %s", name, *value, strings.Join(choices, ", "))
	}
	*value = chosen
	return nil
}
