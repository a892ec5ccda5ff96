package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

// A figure is a median, or the ratio of two, and what is asked of it.
type figure struct {
	name      string
	of, over  cell
	must, aim bound
}

// A cell is one reading of one side.
type cell struct{ side, reading string }

// A bound is a target. The zero value is none.
type bound struct {
	sign  string
	value float64
}

func atLeast(value float64) bound { return bound{"≥", value} }
func atMost(value float64) bound  { return bound{"≤", value} }

func (b bound) holds(value float64) bool {
	return b.sign == "≥" && value >= b.value || b.sign == "≤" && value <= b.value
}

func (b bound) String() string {
	if b.sign == "" {
		return ""
	}
	return b.sign + " " + humanize.Commaf(b.value)
}

// absolute holds a side's reading against a bound.
func absolute(side, reading string, must bound) figure {
	return figure{name: side + ": " + reading, of: cell{side, reading}, must: must}
}

// relative holds a side's reading, over another side's, against a bound and then an aim.
func relative(side, other, reading string, bounds ...bound) figure {
	bounds = append(bounds, bound{}, bound{})
	return figure{side + " ÷ " + other + ": " + reading, cell{side, reading}, cell{other, reading}, bounds[0], bounds[1]}
}

// A result is all the runs of one side.
type result struct {
	runs [][]reading
	err  error
}

func (r *result) outcome() string {
	switch {
	case r == nil:
		return "not run"
	case errors.Is(r.err, errAbsent):
		return "absent"
	case r.err != nil:
		return "FAILED"
	}
	return "ok"
}

// values returns a reading of each run, in rising order. A side that failed has none.
func (r *result) values(name string) []float64 { return slices.Sorted(slices.Values(r.inTurn(name))) }

// inTurn returns a reading of each run, in the order of the runs.
func (r *result) inTurn(name string) (values []float64) {
	if r == nil || r.err != nil {
		return nil
	}
	for _, reading := range slices.Concat(r.runs...) {
		if reading.name == name {
			values = append(values, reading.value)
		}
	}
	return values
}

func median(sorted []float64) float64 { return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2 }

func percentile(sorted []float64, percent int) float64 {
	return sorted[(len(sorted)*percent+99)/100-1]
}

func number(value float64) string {
	if value >= 100 {
		return humanize.Commaf(math.Round(value))
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func printJob(w io.Writer, j job, results map[string]*result) {
	fmt.Fprintf(w, "\n### %s: %s\n", j.name, j.title)
	printTable(w, sidesTable(j, results))
	if len(j.figures) > 0 {
		rows := [][]string{{"Figure", "Measured", "Must", "Aim", "Verdict"}}
		for _, f := range j.figures {
			measured, verdict := f.judge(results)
			rows = append(rows, []string{f.name, measured + f.spread(results), f.must.String(), f.aim.String(), verdict})
		}
		printTable(w, rows)
	}
}

func sidesTable(j job, results map[string]*result) [][]string {
	var names []string
	for _, s := range j.sides {
		for _, reading := range slices.Concat(results[s.name].runs...) {
			if !slices.Contains(names, reading.name) {
				names = append(names, reading.name)
			}
		}
	}
	rows := [][]string{append([]string{"", "Runs"}, names...)}
	for _, s := range j.sides {
		r := results[s.name]
		row := []string{s.name, strconv.Itoa(len(r.runs))}
		if r.err != nil {
			row[1] = r.outcome()
		}
		for i, name := range names {
			text, values := "", r.values(name)
			if len(values) > 0 {
				text = number(median(values))
			}
			if i == 0 && len(values) > 1 { // one range is enough to show the noise
				text += fmt.Sprintf(" (%s to %s)", number(values[0]), number(values[len(values)-1]))
			}
			row = append(row, text)
		}
		rows = append(rows, row)
	}
	if len(names) > 8 {
		return transposed(rows)
	}
	return rows
}

func transposed(rows [][]string) [][]string {
	columns := make([][]string, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			columns[i] = append(columns[i], text)
		}
	}
	return columns
}

// spread gives the range of a ratio over the turns, in each of which both sides ran once.
func (f figure) spread(results map[string]*result) string {
	ratios, over := results[f.of.side].inTurn(f.of.reading), results[f.over.side].inTurn(f.over.reading)
	if len(ratios) < 2 || len(over) != len(ratios) {
		return ""
	}
	for i := range ratios {
		ratios[i] /= over[i]
	}
	return fmt.Sprintf(" (%s to %s)", number(slices.Min(ratios)), number(slices.Max(ratios)))
}

func (f figure) judge(results map[string]*result) (measured, verdict string) {
	of := results[f.of.side].values(f.of.reading)
	if len(of) == 0 {
		return "", results[f.of.side].outcome()
	}
	value := median(of)
	if f.over != (cell{}) {
		over := results[f.over.side].values(f.over.reading)
		if len(over) == 0 {
			return "", results[f.over.side].outcome()
		}
		value /= median(over)
	}
	switch {
	case f.aim.holds(value):
		verdict = "aim met"
	case f.must.holds(value):
		verdict = "met"
	case f.must != bound{}:
		verdict = "MISSED"
	}
	return number(value), verdict
}

func printTable(w io.Writer, rows [][]string) {
	fmt.Fprintln(w)
	for i, row := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(w, "|---|%s\n", strings.Repeat("--:|", len(row)-1))
		}
	}
}

func printMachine(w io.Writer, s *suite) {
	model, load := runtime.GOARCH, "unknown"
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
			model = cpus[0].ModelName
		}
		if average, err := proc.LoadAvg(); err == nil {
			load = number(average.Load1)
		}
	}
	fmt.Fprintf(w, "%d cores (%s), %s, load average %s at the start. Medians at scale %g.\n", runtime.NumCPU(), model, runtime.Version(), load, s.scale)
	if s.scale != 1 || s.profiles != "" {
		fmt.Fprintln(w, "The targets are for scale 1 without profiles, so the verdicts below do not count.")
	}
}

func printJobs(w io.Writer, jobs []job) {
	rows := [][]string{{"Job", "Work", "Sides"}}
	for _, j := range jobs {
		var sides []string
		for _, s := range j.sides {
			sides = append(sides, s.name)
		}
		rows = append(rows, []string{j.name, j.title, strings.Join(sides, ", ")})
	}
	printTable(w, rows)
}
