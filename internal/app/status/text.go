package status

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
)

// page collects lines. Every line goes through record.Printable, so no field can be forgotten.
type page struct {
	strings.Builder
	now time.Time
}

func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight(record.Printable(fmt.Sprintf(format, args...)), " ") + "\n")
}

func (p *page) field(label, format string, args ...any) {
	p.line("    %-13s %s", label, fmt.Sprintf(format, args...))
}

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	p := &page{now: r.Time}
	if len(r.Pipelines) == 0 {
		p.line("There are no pipelines. Make one with `millrace create`.")
	}
	if len(r.Pipelines) > 1 {
		var tallies []string
		for _, tally := range r.Summary {
			tallies = append(tallies, fmt.Sprint(tally.Count, " ", tally.Health.words()))
		}
		p.line("%s: %s", count(int64(len(r.Pipelines)), "pipeline"), strings.Join(tallies, ", "))
		p.line("")
	}
	for _, pipeline := range r.WorstFirst() {
		p.pipeline(pipeline)
		p.line("")
	}
	// A service has nowhere to announce itself before the first pipeline.
	if len(r.Pipelines)+len(r.Processes) > 0 {
		p.processes(r.Processes)
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func (h Health) words() string {
	if h == Done || h == KeepingUp || h == Paused {
		return strings.ReplaceAll(string(h), "-", " ")
	}
	return strings.ToUpper(string(h))
}

func (p *page) pipeline(pl Pipeline) {
	p.line("%s: %s", pl.Name, pl.Health.words())
	if len(pl.Stages) > 0 {
		p.line("  source: %s, %s, last sequence %d", pl.Source, pl.Phase, pl.Last)
	}
	if pl.Stop != nil && pl.Phase == control.Open {
		p.line("  ends by itself after sequence %d", *pl.Stop)
	}
	if len(pl.Requires) > 0 {
		p.line("  requires: %s", join(pl.Requires))
	}
	if h := pl.Halt; h != nil {
		p.line("  halted %s ago by the %s: %s", span(p.now.Sub(h.Time)), cmp.Or(h.Role, "registry"), h.Reason)
		p.line("  remedy: %s", h.Remedy)
	}
	p.changes(pl)
	if pl.Error != "" {
		p.line("  cannot be read: %s", pl.Error)
	}
	for _, s := range pl.Stages {
		p.stage(s)
	}
}

func (p *page) stage(s Stage) {
	p.line("  %s: %s", s.Name, s.Health.words())
	for _, problem := range s.Problems {
		if problem.Since.IsZero() {
			p.field("problem", "%s", problem.Text)
		} else {
			p.field("problem", "for %s, %s", span(p.now.Sub(problem.Since)), problem.Text)
		}
		if problem.Remedy != "" {
			p.field("remedy", "%s", problem.Remedy)
		}
	}
	switch {
	case s.Lag > 0:
		p.field("lag", "%s, the oldest %s", count(int64(s.Lag), "message"), span(seconds(s.LagSeconds)))
	case s.Health != Done && s.Health != Unknown:
		p.field("lag", "none")
	}
	if s.Health == Done || s.Health == Halted || s.Health == Paused {
		p.field("records", "%s", humanize.Comma(s.Records))
	} else {
		p.field("records", "%s, at %s", humanize.Comma(s.Records), perSecond(s.Rate))
	}
	p.reading(s.Reading)
	if s.Waiting != "" {
		p.field("waiting", "%s", s.Waiting)
	}
	if f := s.Files; f != nil {
		p.field("committed", "%s (%s) in %s, to %s", count(f.Files, "file"), humanize.IBytes(uint64(f.Bytes)), count(f.Commits, "commit"), f.To)
		if t := f.Table; t != nil {
			p.field("table", "%s in %s; snapshot %d (%s ago)", count(t.Records, "record"), count(t.Files, "file"), t.Snapshot, span(p.now.Sub(t.Time)))
		}
		if f.Upkeep != "" {
			p.field("upkeep", "fails, and is tried again: %s", f.Upkeep)
		}
		if len(f.Unfilled) > 0 {
			p.field("unfilled", "no record has had a value for %.200s; check the names in --columns", join(f.Unfilled))
		}
	}
	if t := s.watermark(); !t.IsZero() && s.Health != Done {
		p.field("watermark", "%s (%s ago)", t.UTC().Format(time.RFC3339), span(p.now.Sub(t)))
	}
	if s.Keyed != nil {
		p.keyed(s.Keyed)
	}
	if s.Duplicates > 0 {
		p.field("duplicates", "%s", humanize.Comma(s.Duplicates))
	}
	if s.Filtered > 0 {
		p.field("filtered", "%s", humanize.Comma(s.Filtered))
	}
	if s.Exploded > 0 {
		p.field("exploded", "%s more than were read", humanize.Comma(s.Exploded))
	}
	if s.Empty > 0 {
		p.field("empty", "%s of the messages", humanize.Comma(s.Empty))
	}
	if s.Settling > 0 {
		p.field("settling", "%s replayed or discarded, which the stage has yet to take", count(int64(s.Settling), "dead letter"))
	}
	if s.DeadLetters > 0 {
		p.field("dead letters", "%s, of which %s pending", humanize.Comma(s.DeadLetters), humanize.Comma(s.Pending))
	}
	for _, c := range s.Causes {
		p.field("", "%*s  %s", len(humanize.Comma(s.DeadLetters)), humanize.Comma(c.Count), c.Cause)
	}
}

func (p *page) keyed(k *Keyed) {
	p.field("state", "%s in %s", count(k.Keys, "key"), count(int64(k.KeyGroups), "key group"))
	for _, label := range slices.Sorted(maps.Keys(k.CountedFrom)) {
		p.field("added", "%s counts from sequence %d", label, k.CountedFrom[label])
	}
	if k.Outputs > 0 {
		p.field("outputs", "%s", humanize.Comma(k.Outputs))
	}
	if k.Late > 0 {
		p.field("late", "%s", humanize.Comma(k.Late))
	}
	if k.Misaligned > 0 {
		p.field("misaligned", "%s, of which %s dropped", humanize.Comma(k.Misaligned), humanize.Comma(k.Dropped))
	}
	if k.GroupSkew > 0 {
		text := fmt.Sprintf("group %d has %.1f times the mean load", k.HottestGroup, k.GroupSkew)
		if len(k.Workers) > 1 {
			text += fmt.Sprintf(", the busiest worker %.1f times", k.WorkerSkew)
		}
		p.field("skew", "%s", text)
	}
	label := "owners"
	for _, w := range k.Workers {
		p.field(label, "%s: %s (%s)", w.ID, cmp.Or(ranges(w.Groups), "none"), count(w.Load, "record"))
		label = ""
	}
	if len(k.Unowned) > 0 {
		p.field(label, "nobody: %s", ranges(k.Unowned))
	}
}

func (p *page) processes(processes []Process) {
	if len(processes) == 0 {
		p.line("No service is running.")
		return
	}
	p.line("Services:")
	width := 0
	for _, process := range processes {
		width = max(width, len(process.ID))
	}
	for _, process := range processes {
		text := strings.Join(process.Roles, ", ")
		if len(process.Pipelines) > 0 {
			text += "; only " + strings.Join(process.Pipelines, ", ")
		}
		if len(process.Handlers) > 0 {
			text += "; handlers " + strings.Join(process.Handlers, ", ")
		}
		p.line("  %-*s  %s; version %s, up %s", width, process.ID, text, process.Version, span(p.now.Sub(process.Started)))
	}
}
