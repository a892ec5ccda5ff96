package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/aggregate"
	"github.com/millrace/millrace/partition"
)

const (
	// windowStart is the field that gives a row of windowed aggregates its time.
	windowStart = "window_start"
	// rowsDelay allows for the time from a window's closing until the last key group has emitted it.
	rowsDelay = 5 * time.Second
	// rowsPatience is how long the first of a window's rows wait for the others before they are committed.
	rowsPatience = 2 * time.Second
)

// WritesOutputs reports whether the files stage takes the keyed stage's outputs in place of the source.
func (s *Spec) WritesOutputs() bool { return s.Write == "outputs" && s.HasKeyed() }

// ForFiles returns the spec as the files stage sees it. With --write outputs, that is one of a
// pipeline which has no keyed stage, and reads this one's outputs.
func (s Spec) ForFiles() Spec {
	if !s.WritesOutputs() {
		return s
	}
	f := Spec{
		Name: s.Name, Source: Source{From: s.Name}, Files: s.Files, Lake: s.Lake, EventTime: EventTime{Window: s.Window},
		Storage: s.Storage, Batch: s.Batch, Requires: s.Requires, adoption: s.adoption,
	}
	f.Select, f.Drop = s.Select, s.Drop
	if s.KeyedWindows() {
		// A row comes when its window has closed, and its folder must not be marked before that.
		f.Time, f.Lateness = windowStart, s.Lateness+s.SessionGap+s.AggregateWindow-cmp.Or(s.AggregateSlide, s.AggregateWindow)+rowsDelay
	}
	return f
}

// ForSource returns the spec without a files stage that does not read the source.
func (s Spec) ForSource() Spec {
	if s.WritesOutputs() {
		s.Files, s.Lake, s.Window, s.Select, s.Drop = Files{}, Lake{}, 0, nil, nil
	}
	return s
}

// Patience returns, for the result of ForFiles, the longest that files wait for their window's
// other records. It is 0 if that follows from the window and the lateness.
func (s *Spec) Patience() time.Duration {
	if s.Write == "outputs" && s.Time == windowStart {
		return rowsPatience // a window's rows come at once
	}
	return 0
}

// normalizeWrite comes before the files' own defaults, which follow from those that it fills in.
func (s *Spec) normalizeWrite() error {
	if s.Write == "" || !s.HasFiles() {
		return nil
	}
	if err := choose("write", &s.Write, "source", "outputs"); err != nil || s.Write == "source" {
		s.Write = ""
		return err
	}
	if s.Emit != "" {
		if err := choose("emit", &s.Emit, "changes", "none"); err != nil {
			return err
		}
	}
	if !s.HasOutputs() {
		return errors.New("--write outputs needs a keyed stage that emits some: add --aggregate-window, --session-gap, --emit changes or --handler")
	}
	if s.KeyedWindows() {
		s.Window = cmp.Or(s.Window, (s.AggregateWindow + s.SessionGap + time.Second - 1).Truncate(time.Second))
	}
	return nil
}

// normalizeOutputColumns gives the rows of aggregates their columns.
func (s *Spec) normalizeOutputColumns() error {
	if !s.WritesOutputs() || s.Aggregate == "" || s.Columns != "" || !format.HasColumns(s.Format) {
		return nil
	}
	list, err := s.Aggregates()
	if err != nil {
		return err
	}
	columns := []format.Column{{Name: "key", Type: format.Int}}
	if partition.KeyType(s.KeyType) == partition.String {
		columns[0].Type = format.String
	}
	if s.KeyedWindows() {
		columns = append(columns, format.Column{Name: windowStart, Type: format.Timestamp}, format.Column{Name: "window_end", Type: format.Timestamp})
	}
	kinds := list.Kinds()
	for i, label := range list.Labels() {
		c := map[aggregate.Kind]format.Column{
			aggregate.Count: {Type: format.Int}, aggregate.Exact: {Type: format.Decimal, Precision: 38, Scale: 18},
			aggregate.Rounded: {Type: format.Float}, aggregate.Any: {Type: format.String},
		}[kinds[i]]
		if s.Format == format.CSV && kinds[i] != aggregate.Count {
			c = format.Column{Type: format.String} // which keeps the digits as they are
		}
		c.Name = label
		columns = append(columns, c)
	}
	if s.KeyedWindows() && s.EmitsChanges() {
		columns = append(columns, format.Column{Name: "open", Type: format.Bool})
	}
	s.Columns = format.JoinColumns(slices.DeleteFunc(columns, func(c format.Column) bool {
		return slices.Contains(s.Drop, c.Name) || len(s.Select) > 0 && !slices.Contains(s.Select, c.Name)
	}))
	s.Columns = s.WithPartitionColumns(s.Columns)
	_, err = format.ParseColumns(s.Columns)
	return err
}

// doubtRows names the fields that the files are to take from rows of aggregates, which lack them.
func (s *Spec) doubtRows(folders *naming.Destination) (doubts []string) {
	list, err := s.Aggregates()
	if !s.WritesOutputs() || s.Aggregate == "" || err != nil {
		return nil
	}
	has := []string{"key"}
	if s.KeyedWindows() {
		has = append(has, windowStart, "window_end", "open")
	}
	has = append(has, list.Labels()...)
	paths := slices.Concat(folders.Fields(), s.Select, s.Drop)
	columns, _ := format.ParseColumns(s.Columns) // Normalize has checked them.
	for _, c := range columns {
		paths = append(paths, c.Path())
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		name, member := record.MemberName(path)
		if member && !slices.ContainsFunc(has, func(field string) bool { return name == field || strings.HasPrefix(name, field+".") }) {
			doubts = append(doubts, fmt.Sprintf("with --write outputs the files hold rows, which have no `%s`; they have `%s`", name, strings.Join(has, "`, `")))
		}
	}
	return doubts
}
