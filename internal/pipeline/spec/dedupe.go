package spec

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/record"
)

// Deduplication leaves records that were published twice out of both stages.
type Deduplication struct {
	Dedupe    string        `json:"dedupe,omitempty" value:"field" help:"leave out a record whose value of this field was seen before, under the same --key if there is one"`
	DedupeFor time.Duration `json:"dedupe-for,omitempty" needs:"dedupe" help:"how long a value is remembered, by the messages' times (default 24h)"`
}

func (s *Spec) normalizeDedupe() error {
	switch {
	case s.Dedupe == "":
		return nil
	case s.External:
		return errors.New("--external has no records for --dedupe: its writers make the files")
	}
	s.DedupeFor = cmp.Or(s.DedupeFor, 24*time.Hour)
	if _, err := record.NewScanner(s.Dedupe); err != nil {
		return fmt.Errorf("--dedupe: %w", err)
	}
	return nil
}
