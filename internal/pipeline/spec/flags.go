package spec

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
)

// Flags returns every setting of s by name. Setting a flag changes s.
func (s *Spec) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("spec", pflag.ContinueOnError)
	f.SortFlags = false
	text := func(p *string, name, usage string) { f.StringVar(p, name, *p, usage) }
	toggle := func(p *bool, name, usage string) { f.BoolVar(p, name, *p, usage) }

	text(&s.Name, "name", "the pipeline's name: letters, digits, - and _")
	text(&s.Stream, "stream", "read this existing stream, and never change it (default: a stream of the pipeline's own)")
	f.StringSliceVar(&s.Subjects, "subjects", s.Subjects, "read only these subjects of --stream")
	text(&s.From, "from", "read the outputs of this `pipeline`")
	toggle(&s.AllowGaps, "allow-gaps", "go on when the source has deleted messages that were not yet read")
	toggle(&s.External, "external", "no source: other programs write the temp objects and publish the FileResults")

	text(&s.To, "to", "write files to this directory or s3://bucket/prefix `URL`")
	text(&s.Destination, "destination", "folder `template`, such as 'country={geo.country}/dt=%Y-%m-%d' (default: the root)")
	text(&s.Prefix, "prefix", "start of each file's name (default part)")
	text(&s.ShardTemplate, "shard-template", "middle of each file's name (default -SSSSS-of-NNNNN, after -W-P if windowed)")
	text(&s.Suffix, "suffix", "end of each file's name (default: by format and compression)")
	f.Var((*count)(&s.Shards), "shards", "exactly this many files in each destination (default: as many as were written)")
	f.Var(&s.FileSize, "file-size", "merge small files up to about this size (default: off)")
	toggle(&s.SkipIfEmpty, "skip-if-empty", "an empty write makes no data file")
	text(&s.Format, "format", "jsonl, text, csv or parquet (default jsonl)")
	text(&s.Compression, "compression", "none, gzip or zstd (default none)")
	text(&s.Columns, "columns", "columns of csv or parquet, as name:type,... (default: inferred from the first records)")
	toggle(&s.KeepFormulas, "keep-formulas", "do not guard CSV cells that a spreadsheet would run as formulas")

	text(&s.Time, "time", "`field` that holds the event time (default: the message's timestamp)")
	text(&s.TimeFormat, "time-format", "how --time is written, such as '%d/%m/%Y %H:%M' (default: detected)")
	text(&s.Timezone, "timezone", "zone of times that name none, such as Europe/Paris (default UTC)")
	f.Var((*duration)(&s.Window), "window", "commit files in tumbling windows of this length (default: once, at the end)")
	f.Var((*duration)(&s.Lateness), "lateness", "how long a window waits for late records")

	text(&s.Key, "key", "`field` that holds the key")
	text(&s.KeyType, "key-type", "string, int32 or int64 (default string)")
	text(&s.Aggregate, "aggregate", "what to keep for each key: count,sum(f),min(f),max(f),avg(f),last(f)")
	text(&s.Handler, "handler", "the Go handler that keeps each key's state")
	f.Var((*count)(&s.KeyGroups), "key-groups", "number of key groups, and so the most workers; fixed for good (default 128)")
	text(&s.Partitioner, "partitioner", "flink, nats or kafka (default flink)")
	toggle(&s.SkipShuffle, "skip-shuffle", "the source is partitioned already: each subject's last token is the key group")
	text(&s.OnMisaligned, "on-misaligned", "fail, drop or dead-letter (default fail)")
	f.Var((*percent)(&s.MaxDropped), "max-dropped", "share of a group's aligned records that drop mode may drop (default 1%)")

	f.Var(&s.BundleSize, "bundle-size", "source bytes in a bundle (default 32MiB)")
	f.Var((*duration)(&s.BundleInterval), "bundle-interval", "longest wait before a windowed bundle is cut (default: a quarter of the window, at most 10s)")
	f.Var((*duration)(&s.CommitInterval), "commit-interval", "least time between commits of a key group (default 50ms)")
	f.Var((*duration)(&s.OutputRetention), "output-retention", "how long outputs and committed events are kept (default 7d)")
	f.Var((*count)(&s.Replicas), "replicas", "copies of each stream in a NATS cluster (default 1)")
	return f
}

// Tunable reports whether the named setting may change after create.
func Tunable(name string) bool {
	return slices.Contains([]string{
		"on-misaligned", "max-dropped", "allow-gaps", "file-size",
		"bundle-size", "bundle-interval", "commit-interval", "output-retention",
	}, name)
}

// Difference is a setting on which two specs disagree.
type Difference struct{ Name, Was, Now string }

func (d Difference) String() string { return fmt.Sprintf("--%s is %q, not %q", d.Name, d.Was, d.Now) }

// Diff lists the settings that differ between two specs.
func Diff(was, now Spec) []Difference {
	var found []Difference
	others := now.Flags()
	was.Flags().VisitAll(func(f *pflag.Flag) {
		if a, b := f.Value.String(), others.Lookup(f.Name).Value.String(); a != b {
			found = append(found, Difference{f.Name, a, b})
		}
	})
	if was.Batch != now.Batch {
		found = append(found, Difference{"follow", fmt.Sprint(!was.Batch), fmt.Sprint(!now.Batch)})
	}
	return found
}

// Fingerprint stands for the settings that decide what a target holds, wherever
// that target is and whatever the pipeline is called.
func (s *Spec) Fingerprint() string {
	sum := sha256.New()
	for _, d := range Diff(Spec{}, *s) {
		if d.Name == "file-size" || !Tunable(d.Name) && !slices.Contains([]string{"name", "to", "replicas", "follow"}, d.Name) {
			fmt.Fprintf(sum, "%s=%q\n", d.Name, d.Now)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}
