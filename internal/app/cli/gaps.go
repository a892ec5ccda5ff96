package cli

import (
	"fmt"
	"io"

	"github.com/millrace/millrace/internal/pipeline/gap"
)

// printPassed says what a stage lacks of its source.
func printPassed(w io.Writer, indent string, passed gap.Record) {
	if passed.Start > 0 {
		fmt.Fprintf(w, "%sReading began at sequence %d; older messages expired before the pipeline had started.\n", indent, passed.Start)
	}
	for _, g := range passed.Gaps {
		fmt.Fprintf(w, "%sRecorded gap: %v, removed from the source unread.\n", indent, g)
	}
}
