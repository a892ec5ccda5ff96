// Package layout names a pipeline's streams and subjects.
//
// The pipeline's random ID is in every stream name and internal subject, so
// nothing that is left of a deleted pipeline can touch its namesake.
package layout

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/streams"
)

// Two streams serve all pipelines. Each keeps one message a subject.
const (
	Registry = "MILLRACE"        // specs and progress
	Leases   = "MILLRACE_LEASES" // leases
)

// Pulses begins the subjects on which services listen to show that they are alive. No stream stores them.
const Pulses = "millrace._.alive"

// WritersQueue is the durable consumer of a pipeline's cuts.
const WritersQueue = "writers"

// SpecSubject holds the named pipeline's state.
func SpecSubject(name string) string { return "millrace." + name + ".spec" }

// Channel is one of a pipeline's streams, and the start of its subjects.
type Channel struct {
	*streams.Stream
	Prefix     string
	generation int
}

// Subject returns the channel's subject with these further tokens.
func (c Channel) Subject(tokens ...string) string {
	return strings.Join(append([]string{c.Prefix}, tokens...), ".")
}

// Group returns the channel's subject for a key group.
func (c Channel) Group(group int) string {
	if c.generation > 0 {
		return c.Subject(strconv.Itoa(c.generation) + "-" + strconv.Itoa(group))
	}
	return c.Subject(strconv.Itoa(group))
}

// GroupOf is the inverse of Channel.Group.
func GroupOf(subject string) (generation, group int, ok bool) {
	token := subject[strings.LastIndexByte(subject, '.')+1:]
	if before, after, later := strings.Cut(token, "-"); later {
		generation, _ = strconv.Atoi(before)
		token = after
	}
	group, err := strconv.Atoi(token)
	return generation, group, err == nil && group >= 0
}

// Layout names one pipeline's streams and subjects.
type Layout struct {
	js       jetstream.JetStream
	leases   *streams.Stream
	name, id string
	// Generation counts the forms that the keyed state has had. Each has logs of its own in Shuffle and States.
	Generation int
}

// New returns the layout of the pipeline with this name and ID.
func New(js jetstream.JetStream, leases *streams.Stream, name, id string) Layout {
	return Layout{js: js, leases: leases, name: name, id: id}
}

// Home returns the layout of the pipeline whose own source the named stream is, if any.
func (l Layout) Home(stream string) (home Layout, ok bool) {
	parts := ownSource.FindStringSubmatch(stream)
	if parts == nil {
		return l, false
	}
	return New(l.js, l.leases, parts[1], parts[2]), true
}

var ownSource = regexp.MustCompile(`^MILLRACE_(.+)_([a-z2-7]{12})_IN$`)

func (l Layout) streamName(kind string) string {
	return "MILLRACE_" + l.name + "_" + l.id + "_" + strings.ToUpper(kind)
}

// public is a channel whose subjects users know.
func (l Layout) public(kind string) Channel {
	return Channel{Stream: streams.Bind(l.js, l.streamName(kind)), Prefix: "millrace." + l.name + "." + kind}
}

// internal is a channel, in the stream named by home, whose subjects hold the ID.
func (l Layout) internal(home, kind string) Channel {
	return Channel{Stream: streams.Bind(l.js, l.streamName(home)), Prefix: "millrace." + l.name + "." + kind + "." + l.id}
}

func (l Layout) ofGeneration(kind string) Channel {
	c := l.internal(kind, kind)
	c.generation = l.Generation
	return c
}

// In takes events from any client, on Subject() and below it.
func (l Layout) In() Channel { return l.public("in") }

// Inputs takes published files, in the same stream as In. An input's subjects
// are Subject(HASH, GROUP), with group 0 unless the pipeline skips the shuffle;
// its fence is Subject(HASH, "*"), and its last message has no data.
func (l Layout) Inputs() Channel { return l.internal("in", "input") }

// Cuts holds the bundles on Subject(), in a stream of their own.
func (l Layout) Cuts() Channel { return l.internal("cuts", "cuts") }

// Results holds the FileResults on Subject(TOKEN), in a stream of their own.
func (l Layout) Results() Channel { return l.public("results") }

// Committed holds the committed events on Subject(), in a stream of their own.
func (l Layout) Committed() Channel { return l.public("committed") }

// Meta holds a stage's own logs, such as Subject("checkpoint") and
// Subject("roster"). The stream is shared: purge it by subject only.
func (l Layout) Meta() Channel { return l.internal("meta", "meta") }

// ReplayEntries is the subject, in Meta, of a stage's log of settled dead letters.
func (l Layout) ReplayEntries(stage string) string { return l.Meta().Subject("replay", stage) }

// ReplayRecords is the subject, in Meta, of the records that those entries replay.
func (l Layout) ReplayRecords(stage string) string { return l.ReplayEntries(stage) + ".records" }

// Shuffle holds the shuffle's logs on Group(G), in a stream of their own.
func (l Layout) Shuffle() Channel { return l.ofGeneration("shuffle") }

// States holds each key group's commits on Group(G), in a stream of their own.
func (l Layout) States() Channel { return l.ofGeneration("state") }

// Out holds what handlers emit on Group(G), in a stream of its own.
func (l Layout) Out() Channel { return l.public("out") }

// Dead holds the keyed stage's dead letters on Group(G), in a stream of their own.
func (l Layout) Dead() Channel { return l.internal("dead", "dead") }

// Dedupe holds the two logs of --dedupe, in a stream of their own.
func (l Layout) Dedupe() Channel { return l.internal("dedupe", "dedupe") }

// Seen is the subject of the log of the values that --dedupe has seen.
func (l Layout) Seen() string { return l.Dedupe().Subject("seen") }

// Verdicts is the subject of the log that says which records are duplicates.
func (l Layout) Verdicts() string { return l.Dedupe().Subject("verdicts") }

// Leases holds the pipeline's leases below Subject().
func (l Layout) Leases() Channel {
	return Channel{Stream: l.leases, Prefix: "millrace." + l.name + ".lease." + l.id}
}

// Blobs holds the pieces of records that are too large for a message.
func (l Layout) Blobs() Channel { return l.internal("meta", "blob") }

// EndSubject is the only subject that the own stream has once the pipeline ends.
func (l Layout) EndSubject() string { return l.internal("in", "end").Subject() }

// ProgressLog holds each stage's last report on Subject(STAGE).
func (l Layout) ProgressLog() Channel {
	return Channel{Stream: streams.Bind(l.js, Registry), Prefix: "millrace." + l.name + ".progress." + l.id}
}

// StreamConfigs describes the pipeline's streams. None has a limit: Millrace
// trims them itself, and a full server refuses messages rather than drop any.
func (l Layout) StreamConfigs(s *spec.Spec) []jetstream.StreamConfig {
	var configs []jetstream.StreamConfig
	add := func(when bool, c Channel, subjects ...string) {
		if when {
			configs = append(configs, jetstream.StreamConfig{
				Name: c.Name(), Subjects: subjects, Replicas: s.Replicas,
				Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
				// A round of the keyed stage appends to many groups' logs at once, and a bundle may have many results.
				AllowAtomicPublish: slices.Contains([]string{l.Shuffle().Prefix, l.States().Prefix, l.Out().Prefix, l.Results().Prefix}, c.Prefix),
			})
		}
	}
	files, keyed := s.HasFiles(), s.HasKeyed()
	add(s.OwnsSource(), l.In(), l.In().Subject(), l.In().Subject(">"), l.Inputs().Subject(">"))
	add(true, l.Meta(), l.Meta().Subject(">"), l.Blobs().Subject(">"))
	add(s.Dedupe != "", l.Dedupe(), l.Dedupe().Subject("*"))
	add(files && !s.External, l.Cuts(), l.Cuts().Subject())
	add(files, l.Results(), l.Results().Subject(">"))
	add(files, l.Committed(), l.Committed().Subject())
	add(keyed && !s.SkipShuffle, l.Shuffle(), l.Shuffle().Subject("*"))
	add(keyed, l.States(), l.States().Subject("*"))
	add(keyed, l.Out(), l.Out().Subject("*"))
	add(keyed, l.Dead(), l.Dead().Subject("*"))
	return configs
}
