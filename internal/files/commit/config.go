package commit

import (
	"time"

	"github.com/millrace/millrace/internal/files/naming"
)

// Config is the part of a pipeline's spec that decides commits. FileSize may
// change at any time, and the rest only at a barrier.
type Config struct {
	Pipeline, PipelineID string
	// Revision is that which the cuts for these settings name.
	Revision int
	// External says that other programs write the temp objects.
	External bool
	// Batch says that nothing is committed before the end, windows included.
	Batch bool

	Destination *naming.Destination
	FileName    *naming.FileName
	Shards      int
	FileSize    int64
	SkipIfEmpty bool
	// MaxFiles, if greater, replaces the limits on a round's destinations and files, and on an attempt's parts.
	MaxFiles int

	Window, Lateness time.Duration
	// Patience, if set, replaces their sum as the longest that files wait for the watermark.
	Patience time.Duration
}

func (c *Config) windowed() bool { return c.Window > 0 }

// Continuous reports whether there can be commits before the end.
func (c *Config) Continuous() bool { return c.windowed() && !c.Batch }

// TempPrefix is the folder that holds all of the pipeline's temp objects.
func (c *Config) TempPrefix() string {
	if c.External {
		return TempDir
	}
	return TempPrefix(c.Pipeline, c.PipelineID)
}
