package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/pipeline/control"
)

// revisionsListed is how many revisions the text lists: the latest.
const revisionsListed = 5

// Barrier is the one source sequence at which the stages have stopped, or are about to.
type Barrier struct {
	// For is "pause", "export" or "revision".
	For string `json:"for"`
	// Through is the last sequence before it. It can rise until the stages are near.
	Through uint64 `json:"through"`
	Reached bool   `json:"reached"`
	Text    string `json:"text"`
	Remedy  string `json:"remedy,omitempty"`
}

func describeBarrier(state control.State) *Barrier {
	if state.Barrier == nil {
		return nil
	}
	b := &Barrier{For: "revision", Through: state.Barrier.Through, Reached: state.Barrier.Reached}
	if state.Barrier.Pause {
		b.For = "pause"
	} else if state.Barrier.Holder != "" && state.Barrier.Next == nil {
		b.For = "export"
	}
	purpose := strings.Replace("a "+b.For, "a e", "an e", 1)
	switch {
	case b.Reached:
		b.Text = fmt.Sprintf("every stage has stopped after sequence %d, and later messages wait in the source", b.Through)
		b.Remedy = "`millrace resume " + state.Spec.Name + "`"
	case state.Barrier.Rewrite != 0:
		b.Text = fmt.Sprintf("the stages have stopped after sequence %d, and a keyed worker is to rewrite the state for the revision", b.Through)
	case state.Barrier.Placed:
		b.Text = fmt.Sprintf("the stages are committing up to sequence %d, for %s", b.Through, purpose)
	default:
		b.Text = fmt.Sprintf("the stages are to stop at sequence %d or soon after, for %s", b.Through, purpose)
	}
	return b
}

func (p *page) changes(pl Pipeline) {
	if b := pl.Barrier; b != nil {
		p.line("  %s: %s", b.For, b.Text)
		if b.Remedy != "" && pl.Halt == nil {
			p.line("  remedy: %s", b.Remedy)
		}
	}
	if len(pl.Revisions) < 2 {
		return
	}
	earlier := max(0, len(pl.Revisions)-revisionsListed)
	if earlier > 0 {
		p.line("  %s; --json lists them", count(int64(earlier), "earlier revision"))
	}
	for _, r := range pl.Revisions[earlier:] {
		what, when := "as created", r.Time.UTC().Format(time.RFC3339)
		if len(r.Changed) > 0 {
			what = join(r.Changed)
		}
		if r.Pending {
			when = "pending"
		}
		p.line("  revision %d from sequence %d: %s (%s)", r.Number, r.First, what, when)
	}
}
