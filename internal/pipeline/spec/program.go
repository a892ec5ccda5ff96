package spec

import (
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/record/program"
)

// FilesProgram compiles the files stage's record path, with the encoder of the records that it places.
func (s *Spec) FilesProgram(f *format.Format) (*program.Program, *format.Encoder, error) {
	destination, err := s.Folders()
	if err != nil {
		return nil, nil, err
	}
	c := s.Written()
	c.Folders, c.Fields, c.Lines = destination, f.Fields(), s.Format == format.Text
	if s.Windowed() || destination.UsesTime() {
		c.Time = s.Time
	}
	p, err := program.Compile(c)
	if err != nil {
		return nil, nil, err
	}
	e, err := f.NewEncoder(format.Times{Field: s.Time, Format: s.TimeFormat, Zone: s.Timezone}, p.Fields())
	return p, e, err
}

// KeyProgram compiles what a publisher needs: the key of each record, if the pipeline has one.
func (s *Spec) KeyProgram() (*program.Program, error) {
	c := s.Shaped()
	c.Key, c.Scheme = s.Key, s.Scheme()
	return program.Compile(c)
}
