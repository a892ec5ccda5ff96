package spec

import (
	"errors"
	"strings"

	"github.com/millrace/millrace/internal/record/program"
)

// Shaping is what is done to records before the stages get them, in this order.
type Shaping struct {
	Payload string   `json:"payload,omitempty" change:"revisable" requires:"shaping" help:"raw: do not parse a message's body, and make one record of each message (default auto)"`
	Unwrap  string   `json:"unwrap,omitempty" change:"revisable" requires:"shaping" value:"field" help:"the record is the object at this field, or each element of the array there"`
	Explode string   `json:"explode,omitempty" change:"revisable" requires:"shaping" value:"field" help:"one record for each element of the array at this field, with the element in its place"`
	Where   string   `json:"where,omitempty" change:"revisable" requires:"shaping" value:"condition" help:"keep the records for which this condition is true, such as 'kind == \"sale\" && amount > 10'"`
	Set     []string `json:"set,omitempty" change:"revisable" requires:"shaping" list:"repeat" value:"NAME=EXPR" help:"add or replace a field, as NAME=EXPR; can be repeated"`
	Select  []string `json:"select,omitempty" change:"revisable" requires:"shaping" list:"comma" needs:"to" value:"fields" help:"write only these fields to the files"`
	Drop    []string `json:"drop,omitempty" change:"revisable" requires:"shaping" list:"comma" needs:"to" value:"fields" help:"leave these fields out of the files"`

	// FirstRelease says that the first release made the pipeline, or last wrote its state.
	FirstRelease bool `json:"-"`
}

const payloadRaw = "raw"

// Shapes reports whether the records that a stage gets, or writes, can differ from those that came.
func (s *Spec) Shapes() bool {
	return s.Payload != "" || s.Unwrap != "" || s.Explode != "" || s.Where != "" || len(s.Set)+len(s.Select)+len(s.Drop) > 0
}

// Steps returns the shaping that both stages share.
func (s *Spec) Steps() program.Shaping {
	return program.Shaping{
		Verbatim: s.FirstRelease && !s.Has(ContentEncoding) && !s.Has("shaping"), OldPaths: !s.Has(MessagePaths),
		Raw: s.Payload == payloadRaw, Unwrap: s.Unwrap, Explode: s.Explode, Where: s.Where, Set: s.Set,
	}
}

// Shaped returns the Config of a program that gives the source's records as the stages get them.
func (s *Spec) Shaped() program.Config {
	return program.Config{Shaping: s.Steps(), TimeFormat: s.TimeFormat, Timezone: s.Timezone}
}

// Written is Shaped for the records as the files stage writes them.
func (s *Spec) Written() program.Config {
	c := s.Shaped()
	c.Select, c.Drop = s.Select, s.Drop
	return c
}

func (s *Spec) normalizeShaping() error {
	if err := choose("payload", &s.Payload, "auto", payloadRaw); err != nil {
		return err
	} else if s.Payload != payloadRaw {
		s.Payload = ""
	}
	s.Unwrap, s.Explode, s.Where = strings.TrimSpace(s.Unwrap), strings.TrimSpace(s.Explode), strings.TrimSpace(s.Where)
	s.Set, s.Select, s.Drop = tidy(s.Set), tidy(s.Select), tidy(s.Drop)
	for _, text := range []string{s.Key, s.Time, s.Destination, s.Columns, s.Aggregate} {
		if strings.Contains(text, "message:sequence") || strings.Contains(text, messageTime) {
			s.adopt(MessagePaths)
		}
	}
	switch {
	case !s.Shapes():
		return nil
	case s.External:
		return errors.New("--external has no records to shape: its writers make the files")
	case s.Payload != "" && s.Unwrap+s.Explode != "":
		return errors.New("--payload raw does not parse the body, so there is nothing to unwrap or explode")
	}
	_, err := program.Compile(s.Written())
	return err
}

// tidy trims a list's items, and leaves out the blank ones.
func tidy(list []string) (kept []string) {
	for _, item := range list {
		if item = strings.TrimSpace(item); item != "" {
			kept = append(kept, item)
		}
	}
	return kept
}

// shapingPaths lists what the shared steps read.
func (s *Spec) shapingPaths() (paths []string) {
	uses, _ := s.Steps().Uses() // Normalize has compiled them
	for _, use := range uses {
		paths = append(paths, use.Path)
	}
	if s.Payload != "" {
		paths = append(paths, messageTime)
	}
	return paths
}
