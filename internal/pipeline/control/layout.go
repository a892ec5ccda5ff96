package control

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/streams"
)

// Two streams serve all pipelines. Each keeps one message a subject.
const (
	registryStream = "MILLRACE"        // specs and progress
	leaseStream    = "MILLRACE_LEASES" // leases
)

func specSubject(name string) string { return "millrace." + name + ".spec" }

// Channel is one of a pipeline's streams, and the start of its subjects.
type Channel struct {
	*streams.Stream
	Prefix string
}

// Subject returns the channel's subject with these further tokens.
func (c Channel) Subject(tokens ...string) string {
	return strings.Join(append([]string{c.Prefix}, tokens...), ".")
}

// Group returns the channel's subject for a key group.
func (c Channel) Group(group int) string { return c.Subject(strconv.Itoa(group)) }

func (p *Pipeline) streamName(kind string) string {
	return "MILLRACE_" + p.Spec.Name + "_" + p.ID + "_" + strings.ToUpper(kind)
}

// public is a channel whose subjects users know.
func (p *Pipeline) public(kind string) Channel {
	return Channel{streams.Bind(p.registry.js, p.streamName(kind)), "millrace." + p.Spec.Name + "." + kind}
}

// internal is a channel, in the stream named by home, whose subjects hold the ID.
func (p *Pipeline) internal(home, kind string) Channel {
	return Channel{streams.Bind(p.registry.js, p.streamName(home)), "millrace." + p.Spec.Name + "." + kind + "." + p.ID}
}

// In takes events from any client, on Subject() and below it.
func (p *Pipeline) In() Channel { return p.public("in") }

// Inputs takes published files, in the same stream as In. An input's subjects
// are Subject(HASH, GROUP), with group 0 unless the pipeline skips the shuffle;
// its fence is Subject(HASH, "*"), and its last message has no data.
func (p *Pipeline) Inputs() Channel { return p.internal("in", "input") }

// Cuts holds the bundles on Subject(), in a stream of their own.
func (p *Pipeline) Cuts() Channel { return p.internal("cuts", "cuts") }

// Results holds the FileResults on Subject(TOKEN), in a stream of their own.
func (p *Pipeline) Results() Channel { return p.public("results") }

// Committed holds the committed events on Subject(), in a stream of their own.
func (p *Pipeline) Committed() Channel { return p.public("committed") }

// Meta holds a stage's own logs, such as Subject("checkpoint") and
// Subject("roster"). The stream is shared: purge it by subject only.
func (p *Pipeline) Meta() Channel { return p.internal("meta", "meta") }

// Shuffle holds the shuffle's logs on Group(G), in a stream of their own.
func (p *Pipeline) Shuffle() Channel { return p.internal("shuffle", "shuffle") }

// States holds each key group's commits on Group(G), in a stream of their own.
func (p *Pipeline) States() Channel { return p.internal("state", "state") }

// Out holds what handlers emit on Group(G), in a stream of its own.
func (p *Pipeline) Out() Channel { return p.public("out") }

// Dead holds the keyed stage's dead letters on Group(G), in a stream of their own.
func (p *Pipeline) Dead() Channel { return p.internal("dead", "dead") }

// Leases holds the pipeline's leases below Subject().
func (p *Pipeline) Leases() Channel {
	return Channel{p.registry.Leases(), "millrace." + p.Spec.Name + ".lease." + p.ID}
}

func (p *Pipeline) blobs() Channel { return p.internal("meta", "blob") }

// endSubject is the only subject that the own stream has once the pipeline ends.
func (p *Pipeline) endSubject() string { return p.internal("in", "end").Subject() }

func (p *Pipeline) progress() Channel {
	return Channel{p.registry.stream, "millrace." + p.Spec.Name + ".progress." + p.ID}
}

// streamConfigs describes the pipeline's streams. None has a limit: Millrace
// trims them itself, and a full server refuses messages rather than drop any.
func (p *Pipeline) streamConfigs() []jetstream.StreamConfig {
	var configs []jetstream.StreamConfig
	add := func(when bool, c Channel, subjects ...string) {
		if when {
			configs = append(configs, jetstream.StreamConfig{
				Name: c.Name(), Subjects: subjects, Replicas: p.Spec.Replicas,
				Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
				// A round of the keyed stage appends to many groups' logs at once.
				AllowAtomicPublish: slices.Contains([]string{p.Shuffle().Prefix, p.States().Prefix, p.Out().Prefix}, c.Prefix),
			})
		}
	}
	files, keyed := p.Spec.HasFiles(), p.Spec.HasKeyed()
	add(p.Spec.OwnsSource(), p.In(), p.In().Subject(), p.In().Subject(">"), p.Inputs().Subject(">"))
	add(true, p.Meta(), p.Meta().Subject(">"), p.blobs().Subject(">"))
	add(files && !p.Spec.External, p.Cuts(), p.Cuts().Subject())
	add(files, p.Results(), p.Results().Subject(">"))
	add(files, p.Committed(), p.Committed().Subject())
	add(keyed && !p.Spec.SkipShuffle, p.Shuffle(), p.Shuffle().Subject("*"))
	add(keyed, p.States(), p.States().Subject("*"))
	add(keyed, p.Out(), p.Out().Subject("*"))
	add(keyed, p.Dead(), p.Dead().Subject("*"))
	return configs
}
