package cli

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/internal/app/run"
	"github.com/millrace/millrace/internal/record"
)

const topCauses = 5

func printSummary(w io.Writer, s run.Summary, where string) {
	if s.Unchanged {
		fmt.Fprintf(w, "Pipeline %s had finished already; nothing has changed.\n", s.Pipeline)
	} else {
		fmt.Fprintf(w, "Pipeline %s finished in %.1fs.\n", s.Pipeline, s.Seconds)
	}
	if f := s.Files; f != nil {
		fmt.Fprintf(w, "Files: %s in %s (%s, %s) under %s\n", counted(f.Records, "record"), counted(f.Files, "file"),
			humanize.IBytes(uint64(f.Bytes)), counted(int64(f.Destinations), "destination"), f.To)
		if s.Keyed != nil && s.Keyed.Aggregates && !f.Outputs {
			fmt.Fprintln(w, "  They hold the source's records, not the aggregates; --write outputs writes those, with --aggregate-window or --emit changes.")
		}
		printCauses(w, f.StageSummary, s.Pipeline+where)
	}
	if k := s.Keyed; k != nil {
		if k.Windowed {
			fmt.Fprintf(w, "Windows: %s, and %s late\n", counted(k.Records, "record"), humanize.Comma(k.Late))
		} else {
			fmt.Fprintf(w, "State: %s in %s; see `millrace state %s`\n", counted(k.Records, "record"), counted(k.Keys, "key"), s.Pipeline+where)
		}
		for _, entry := range k.Top {
			fmt.Fprintf(w, "  %.60s  %.200s\n", entry.Key, entry.State)
		}
		if k.Outputs > 0 {
			fmt.Fprintf(w, "  %s; see `millrace outputs %s`\n", counted(k.Outputs, "output"), s.Pipeline+where)
		}
		if k.Dropped > 0 {
			fmt.Fprintf(w, "  %s dropped\n", counted(k.Dropped, "misaligned record"))
		}
		printCauses(w, k.StageSummary, s.Pipeline+where)
	}
}

func printCauses(w io.Writer, s run.StageSummary, pipeline string) {
	printPassed(w, "  ", s.Record)
	printTally(w, "  ", s.Tally, s.Records+s.DeadLetters)
	if s.DeadLetters == 0 {
		fmt.Fprintln(w, "  no dead letters")
		return
	}
	fmt.Fprintf(w, "  %s; see `millrace dead-letters %s`\n", counted(s.DeadLetters, "dead letter"), pipeline)
	for _, cause := range s.Commonest(topCauses) {
		fmt.Fprintf(w, "  %8s  %s\n", humanize.Comma(s.Causes[cause]), cause)
	}
}

// printTally accounts for what is not among the used records, which are those kept and the dead letters.
func printTally(w io.Writer, indent string, t record.Tally, used int64) {
	if used += t.Duplicates; t.Filtered+t.Exploded > 0 {
		fmt.Fprintf(w, "%s%s read", indent, counted(used+t.Filtered-t.Exploded, "record"))
		if t.Exploded > 0 {
			fmt.Fprintf(w, ", exploded into %s", humanize.Comma(used+t.Filtered))
		}
		if fmt.Fprintf(w, ", %s filtered", humanize.Comma(t.Filtered)); used == 0 {
			fmt.Fprint(w, ": every record was filtered out")
		}
		fmt.Fprintln(w)
	}
	if t.Duplicates > 0 {
		fmt.Fprintf(w, "%s%s left out\n", indent, counted(t.Duplicates, "duplicate"))
	}
	if t.Empty > 0 {
		fmt.Fprintf(w, "%s%s\n", indent, counted(t.Empty, "empty message"))
	}
}
