package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/spec"
)

// Schemas are the numbered sets of columns that a pipeline's files have had. A state
// has them once its columns have changed: schema 0 follows from State.Columns alone.
type Schemas struct {
	// Number is that of Latest.
	Number int           `json:"number"`
	Latest format.Schema `json:"latest"`
	// Widths has the number of columns of each schema from which Latest has grown,
	// in order. Files that wait for a commit can have one of those.
	Widths []int `json:"widths,omitempty"`
}

// Schema returns the latest schema, and its number.
func (s State) Schema() (schema format.Schema, number int, err error) {
	if s.Schemas != nil {
		return s.Schemas.Latest, s.Schemas.Number, nil
	}
	columns, err := format.ParseColumns(s.Columns)
	return format.NewSchema(columns), 0, err
}

// at returns a schema by its number. One from before the revision in force has no
// file left to write, and the revision's first stands in for it.
func (s *Schemas) at(number int) format.Schema {
	back := min(s.Number-number, len(s.Widths))
	if back <= 0 {
		return s.Latest
	}
	return s.Latest.Revise(s.Latest.Listed()[:s.Widths[len(s.Widths)-back]:s.Widths[len(s.Widths)-back]])
}

// grewFrom reports whether s has the other's latest schema under the same number. Writers of a
// restored pipeline can infer other columns before it halts.
func (s State) grewFrom(other State) bool {
	theirs, number, _ := other.Schema()
	mine, _, _ := s.Schema()
	if s.Schemas != nil {
		mine = s.Schemas.at(number)
	}
	return other.Columns == "" || mine.String() == theirs.String()
}

// setColumns begins a schema. Empty columns are none, or are yet to be inferred.
func (s *State) setColumns(text string) error {
	if s.Schemas == nil && s.Columns == "" || text == s.Columns {
		s.Columns = text
		return nil
	}
	old, number, err := s.Schema()
	if err != nil {
		return err
	}
	if s.Columns, s.Schemas = text, (&Schemas{Number: number, Latest: old}); text == "" {
		return nil // the IDs are kept for the next columns
	}
	columns, err := format.ParseColumns(text)
	if s.Spec.HasTable() {
		old = forgetRetyped(old, columns)
	}
	s.Schemas = &Schemas{Number: number + 1, Latest: old.Revise(columns)}
	return err
}

// reviseColumns gives the state the columns of the next spec. Those that a pipeline
// which goes on evolving has found by itself stay, and so keep their IDs.
func (s *State) reviseColumns(next spec.Spec) error {
	sameFormat := next.Format == s.Spec.Format
	if next.Columns == s.Spec.Columns && (sameFormat || next.Columns != "") && next.Nested == s.Spec.Nested && next.InferTypes == s.Spec.InferTypes {
		return nil
	}
	if !next.Evolve || !sameFormat || next.Columns == "" || s.Columns == "" {
		return s.setColumns(next.Columns)
	}
	have, _, err := s.Schema()
	before, beforeErr := format.ParseColumns(s.Spec.Columns)
	columns, nextErr := format.ParseColumns(next.Columns)
	if err := cmp.Or(err, beforeErr, nextErr); err != nil {
		return err
	}
	named := slices.Concat(before, columns)
	for _, c := range have.Listed() {
		if !slices.ContainsFunc(named, func(n format.Column) bool { return strings.EqualFold(n.Name, c.Name) || n.Path() == c.Path() }) {
			columns = append(columns, c)
		}
	}
	return s.setColumns(format.JoinColumns(columns))
}

// SetColumns stores inferred columns unless some are stored, and returns those that stand.
func (p *Pipeline) SetColumns(ctx context.Context, inferred string) (columns string, err error) {
	err = p.change(ctx, func(s *State) error {
		err := p.Check(*s)
		if err == nil && s.Columns == "" {
			err = s.setColumns(s.Spec.WithPartitionColumns(inferred))
		}
		columns = s.Columns
		return err
	})
	return columns, err
}

// Evolve gives a column to each inferred field that has none, and returns the latest schemas.
func (p *Pipeline) Evolve(ctx context.Context, found *format.Inference) (state State, err error) {
	err = p.change(ctx, func(s *State) error {
		old, number, err := s.Schema()
		if err := cmp.Or(p.Check(*s), err); err != nil {
			return err
		}
		if grown, grew := old.Grow(found, s.Spec.Format); grew {
			var widths []int
			if s.Schemas != nil {
				widths = s.Schemas.Widths
			}
			s.Columns, s.Schemas = grown.String(), &Schemas{number + 1, grown, append(widths, len(old.Listed()))}
		}
		state = *s
		return nil
	})
	return state, err
}

// formats are those that a handle has built, by the number of their schema.
type formats struct {
	mu    sync.Mutex
	built map[int]*format.Format
}

// Format returns the format of the pipeline's files that have the numbered schema.
func (p *Pipeline) Format(ctx context.Context, schema int) (f *format.Format, err error) {
	p.formats.mu.Lock()
	defer p.formats.mu.Unlock()
	if f = p.formats.built[schema]; f != nil {
		return f, nil
	}
	config, hasColumns := p.Spec.FormatConfig(""), format.HasColumns(p.Spec.Format)
	if hasColumns {
		// From the leader, since a writer may have inferred the columns only just now.
		state, err := p.Refresh(ctx)
		if err = cmp.Or(err, p.Check(state)); err != nil {
			return nil, fmt.Errorf("reading the columns: %w", err)
		}
		if config.Columns = state.Columns; state.Schemas != nil && state.Columns != "" {
			config.Schema = new(state.Schemas.at(schema))
		}
	}
	if f, err = format.New(config); err != nil {
		return nil, Haltf(NewerBuild, "this build cannot write the pipeline's files: %w", err)
	}
	if config.Columns != "" || !hasColumns {
		p.formats.built[schema] = f
	}
	return f, nil
}
