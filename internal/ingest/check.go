package ingest

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/aggregate"
	"github.com/millrace/millrace/internal/limit"
	"github.com/millrace/millrace/internal/naming"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/spec"
)

// Check holds the first records of each input against a normalized spec. It
// refuses a key, time or destination field that none of them has, times of
// which none can be read, and numbers that can be read in two ways. Lesser
// doubts go into Notes.
func (in *Inputs) Check(ctx context.Context, s spec.Spec) error {
	needed, wanted, err := fieldsOf(s)
	if err != nil {
		return err
	}
	numbers, err := numbersOf(s)
	if err != nil || len(needed)+len(wanted)+len(numbers.names) == 0 {
		return err
	}
	all, err := record.NewSurvey(needed...)
	if err != nil {
		return err
	}
	var doubts []string
	for _, f := range in.files {
		doubt, err := f.check(ctx, s, all, slices.Concat(needed, wanted))
		if err == nil {
			_, err = f.numberStyles(ctx, numbers)
		}
		if err != nil {
			return f.failed(err)
		}
		if doubt != "" {
			doubts = append(doubts, doubt)
		}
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
		list, err := aggregate.Parse(s.Aggregate)
		if err != nil {
			return nil, nil, err
		}
		wanted = list.Fields()
	}
	return needed, wanted, nil
}

// check adds the file's first records to the survey of all files, and says which
// of the fields this one lacks.
func (f *file) check(ctx context.Context, s spec.Spec, all *record.Survey, fields []string) (doubt string, err error) {
	records, err := f.first(ctx, limit.InputSample, nil)
	if err != nil {
		return "", err
	}
	own, err := record.NewSurvey(fields...)
	if err != nil {
		return "", err
	}
	for i := 0; i < len(records) && !own.Complete(); i++ {
		own.Add(&records[i])
		all.Add(&records[i])
	}
	if lacks := own.Err(); lacks != nil {
		doubt = fmt.Sprintf("the first records of %s have %v", f.name, lacks)
	}
	return doubt, checkTimes(s, records)
}

// checkTimes refuses times of which not one can be read. A few bad ones among
// good ones are for the dead letters.
func checkTimes(s spec.Spec, records []record.Record) error {
	if s.Time == "" {
		return nil
	}
	scanner, err := record.NewScanner(s.Time)
	if err != nil {
		return err
	}
	parser, err := record.NewTimeParser(s.TimeFormat, s.Timezone)
	if err != nil {
		return err
	}
	var first error
	for i := range records {
		if scanner.Scan(&records[i]) != nil || scanner.Value(0).Absent() {
			continue
		}
		_, err := parser.Parse(scanner.Value(0))
		if err == nil {
			return nil
		}
		if _, line := records[i].Place(); first == nil {
			first = refuse("line %d: time field `%s`: %w", line, s.Time, err)
		}
	}
	return first
}
