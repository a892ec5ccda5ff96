package status

import (
	"context"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/pipeline/source"
)

// gapsListed is how many of a stage's gaps the text lists: the latest.
const gapsListed = 5

// Reading is what a stage has lost of the source, and how near it is to losing more.
type Reading struct {
	// Start is where the stage really began, if older messages expired before it could.
	Start uint64    `json:"start,omitempty"`
	Gaps  []gap.Gap `json:"gaps,omitempty"`
	// Headroom is there while the stage reads a source whose limits remove messages.
	Headroom *source.Headroom `json:"headroom,omitempty"`
}

// readSource fills the stage's reading in, given a gauge that has just looked.
func (s *stageFacts) readSource(ctx context.Context, p *control.Pipeline, gauge *source.Gauge) (err error) {
	passed := s.progress.Passed
	if s.name == control.Keyed {
		if passed, err = p.Source.KeyedGaps(ctx); err != nil {
			return err
		}
	}
	if s.reading = (Reading{Start: passed.Start, Gaps: passed.Gaps}); !s.progress.Done {
		s.reading.Headroom, err = gauge.Headroom(ctx, s.progress.Through)
	}
	return err
}

func (p *page) reading(r Reading) {
	if h := r.Headroom; h != nil {
		var left []string
		if h.Messages != nil {
			left = append(left, count(*h.Messages, "message"))
		}
		if h.Bytes != nil {
			left = append(left, humanize.IBytes(uint64(*h.Bytes)))
		}
		if h.Seconds != nil {
			left = append(left, span(seconds(*h.Seconds)))
		}
		p.field("headroom", "%.0f%%: %s until the source's limits remove what is unread", 100*(1-h.Used), strings.Join(left, " or "))
	}
	if r.Start > 0 {
		p.field("began", "at sequence %d; older messages expired before it had started", r.Start)
	}
	for i, g := range r.Gaps {
		if earlier := len(r.Gaps) - gapsListed; i >= earlier {
			p.field("gap", "%v, removed from the source unread", g)
		} else if i == 0 {
			p.field("gaps", "%d earlier; --json lists them", earlier)
		}
	}
}
