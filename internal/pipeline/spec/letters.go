package spec

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
)

// Letters returns the maker of a stage's dead letters.
func (s *Spec) Letters(stage string) deadletter.Keeper {
	paths := s.paths(stage)
	k := deadletter.Keeper{
		Stage:        stage,
		NeedsTime:    slices.Contains(paths, messageTime),
		Headers:      headersIn(slices.Concat(s.paths(deadletter.Files), s.paths(deadletter.Keyed))),
		NeedsHeaders: headersIn(paths),
		Windows:      stage == deadletter.Keyed && s.KeyedWindows(),
		AllHeaders:   s.Payload != "" || stage == deadletter.Keyed && s.Handler != "",
	}
	// A later revision may read the time. A batch has none, and must make the same files at any hour.
	k.Time = k.NeedsTime || !s.Batch
	return k
}

const messageTime = "message:time"

// paths lists what a stage of a normalized spec reads of a record and its message.
func (s *Spec) paths(stage string) (paths []string) {
	timed := false
	switch {
	case stage == deadletter.Files && s.WritesOutputs():
		return new(s.ForFiles()).paths(stage)
	case stage == deadletter.Files && s.HasFiles():
		if destination, err := naming.ParseDestination(s.Destination); err == nil {
			paths, timed = slices.Clone(destination.Fields()), s.Windowed() || destination.UsesTime()
		}
		columns, _ := format.ParseColumns(s.Columns)
		for _, c := range columns {
			paths = append(paths, c.Path())
		}
	case stage == deadletter.Keyed && s.HasKeyed():
		paths, timed = []string{s.Key}, s.Handler != "" || s.KeyedWatermark()
		if list, err := s.Aggregates(); err == nil {
			paths = append(paths, list.Fields()...)
		}
	}
	if timed && s.Time == "" {
		paths = append(paths, messageTime)
	} else if timed {
		paths = append(paths, s.Time)
	}
	return append(paths, s.shapingPaths()...)
}

func headersIn(paths []string) (names []string) {
	for _, path := range paths {
		if name, ok := strings.CutPrefix(path, "header:"); ok {
			names = append(names, name)
		}
	}
	return names
}
