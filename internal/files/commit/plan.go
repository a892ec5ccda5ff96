package commit

import (
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
)

// Plan maps a round's temp objects to final names. It is stored in the target
// before the first rename, and from then on the stored one counts.
type Plan struct {
	V int `json:"v"`
	// Digest is that of the round.
	Digest  string          `json:"digest"`
	Commits []PlannedCommit `json:"commits"`
	// Handover is missing in the plans of the first release, and of an external pipeline.
	Handover *Handover `json:"handover,omitempty"`
}

// PlannedCommit is a manifest to be.
type PlannedCommit struct {
	Header
	Counts
	record.Tally
	Passed
	Files []PlannedFile `json:"files,omitempty"`
	// DeadLetters stand under their names already.
	DeadLetters []DeadLetters `json:"dead_letters,omitempty"`
}

// PlannedFile is a final file, and the temp objects that are joined to make it.
// None make a valid empty file.
type PlannedFile struct {
	Name        string `json:"name"`
	Destination string `json:"destination,omitempty"`
	From        []File `json:"from,omitempty"`
}

// Entry returns the file's manifest entry. Unless the file is a copy of one temp
// object the checksum is left out, and the size is that of a concatenation.
func (f *PlannedFile) Entry() Entry {
	e := Entry{Name: f.Name, Destination: f.Destination}
	for _, from := range f.From {
		e.Size += from.Size
		e.Records += from.Records
		e.Schema = from.Schema
	}
	if len(f.From) == 1 {
		e.SHA256 = f.From[0].SHA256
	}
	return e
}

// Manifest returns the commit's manifest, given the entry of each of its files.
func (c *PlannedCommit) Manifest(files []Entry) *Manifest {
	m := &Manifest{V: Version, Header: c.Header, Counts: c.Counts, Tally: c.Tally, Passed: c.Passed, Files: files}
	for _, d := range c.DeadLetters {
		m.DeadLetters = append(m.DeadLetters, d.Entry)
	}
	return m
}

// Names returns the final names of the plan's data files.
func (p *Plan) Names() []string {
	var names []string
	for _, c := range p.Commits {
		for _, f := range c.Files {
			names = append(names, f.Name)
		}
	}
	return names
}

// Last returns the plan's last commit.
func (p *Plan) Last() *PlannedCommit { return &p.Commits[len(p.Commits)-1] }

// Temps returns the temp objects that the plan's commits use up.
func (p *Plan) Temps() []string {
	var temps []string
	for _, c := range p.Commits {
		for _, f := range c.Files {
			for _, from := range f.From {
				temps = append(temps, from.Temp)
			}
		}
		for _, d := range c.DeadLetters {
			if strings.HasPrefix(d.Temp, TempDir) {
				temps = append(temps, d.Temp)
			}
		}
	}
	return temps
}

// Encode returns the plan's stored form.
func (p *Plan) Encode() []byte { return seal(p) }

// DecodePlan reads a stored plan. Its errors are *FormatError.
func DecodePlan(data []byte) (*Plan, error) {
	p, err := unseal[Plan]("plan", data, Version)
	if err != nil {
		return nil, err
	}
	if err := p.validate(); err != nil {
		return nil, damaged("plan", err)
	}
	return p, nil
}

// validate keeps a plan, whoever wrote it, from reaching outside its places.
func (p *Plan) validate() error {
	if len(p.Commits) == 0 {
		return errors.New("it has no commit")
	}
	for _, c := range p.Commits {
		for _, f := range c.Files {
			if err := checkName(f.Name); err != nil {
				return fmt.Errorf("it names %q: %w", f.Name, err)
			}
			for _, from := range f.From {
				if !strings.HasPrefix(from.Temp, TempDir) || naming.CheckPath(from.Temp) != nil {
					return fmt.Errorf("%q is not a temp object", from.Temp)
				}
			}
		}
	}
	return nil
}
