package ingest

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
)

// Check holds the first records of each input against a normalized spec. It
// refuses a key, time or destination field that none of them has, times of
// which none can be read, and numbers that can be read in two ways. Lesser
// doubts go into Notes.
func (in *Inputs) Check(ctx context.Context, s spec.Spec) error {
	s = s.ForSource()
	in.checkHeader(s)
	if err := in.checkShaping(ctx, s); err != nil {
		return err
	}
	needed, wanted, err := fieldsOf(s)
	if err != nil {
		return err
	}
	numbers, err := numbersOf(s)
	if err != nil || len(needed)+len(wanted)+len(numbers.names) == 0 && !s.Shapes() && s.Partitions() == nil {
		return err
	}
	all, err := record.NewFieldSample(needed...)
	if err != nil {
		return err
	}
	var doubts []string
	for _, f := range in.files {
		own, err := f.check(ctx, s, all)
		if err == nil {
			_, err = f.numberStyles(ctx, numbers)
		}
		if err != nil {
			return f.failed(err)
		}
		doubts = append(doubts, own...)
	}
	if err := all.Err(); err != nil {
		return refuse("the first records have %w", err)
	}
	for _, doubt := range doubts {
		in.note("%s", doubt)
	}
	return nil
}

// fieldsOf returns the fields without which a run makes no sense, and those that
// records may well lack.
func fieldsOf(s spec.Spec) (needed, wanted []string, err error) {
	destination, err := naming.ParseDestination(s.Destination)
	if err != nil {
		return nil, nil, err
	}
	needed = slices.DeleteFunc(append([]string{s.Key, s.Time}, destination.Fields()...), func(path string) bool { return path == "" })
	if s.Aggregate != "" {
		list, err := s.Aggregates()
		if err != nil {
			return nil, nil, err
		}
		wanted = list.Fields()
	}
	if s.Dedupe != "" {
		wanted = append(wanted, s.Dedupe)
	}
	for _, c := range listedColumns(s) {
		wanted = append(wanted, c.Path())
	}
	return needed, wanted, nil
}

// check adds the file's first records to the sample of all files, and says which
// of the fields this one lacks, and what else is in doubt.
func (f *file) check(ctx context.Context, s spec.Spec, all *record.FieldSample) (doubts []string, err error) {
	records, err := f.shaped(ctx, s)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(records) && !all.Complete(); i++ {
		all.Add(&records[i])
	}
	if doubts, err = doubtsOf(s, f.name, records); err != nil {
		return nil, err
	}
	if scattered(s, records) {
		doubts = append(doubts, fmt.Sprintf("each of the first %d records of %s goes to a file of its own; many files are slow, "+
			"and more than %d in one bundle halt the pipeline: check --destination and --window", len(records), f.name, commit.MaxBundleFiles))
	}
	return doubts, checkTimes(s, records)
}

// scattered reports whether no two records of a full sample share a file, as when
// the destination is an ID. The writer would find that out only after many puts.
func scattered(s spec.Spec, records []record.Record) bool {
	p, err := newPreviewer(s)
	if err != nil || len(records) < sampleRecords {
		return false
	}
	seen := make(map[string]bool, len(records))
	for i := range records {
		path := p.record(&records[i]).Path
		if path == "" || seen[path] {
			return false
		}
		seen[path] = true
	}
	return true
}

// checkTimes refuses times of which not one can be read. A few bad ones among
// good ones are for the dead letters.
func checkTimes(s spec.Spec, records []record.Record) error {
	if s.Time == "" {
		return nil
	}
	p, err := program.Compile(program.Config{Time: s.Time, TimeFormat: s.TimeFormat, Timezone: s.Timezone, Fields: []string{s.Time}})
	if err != nil {
		return err
	}
	var first error
	for i := range records {
		if p.Read(&records[i]) != nil || p.Fields().Value(0).Absent() {
			continue
		}
		if _, err = p.Time(); err == nil {
			return nil
		}
		_, line := records[i].Place()
		first = cmp.Or(first, refuse("line %d: %w", line, err))
	}
	return first
}
