package limit

import "time"

// Limits of the commit protocol.
const (
	// ResultParts is the most FileResult messages in one attempt at a bundle.
	ResultParts = 1_000_000
	// ResultFiles is the most files, dead-letter files included, in one FileResult.
	ResultFiles = 10_000
	// ResultBytes is the size that Millrace's own FileResults and committed
	// events stay under, which leaves room below NATS's default message limit.
	ResultBytes = 256 << 10
	// AttemptLength is the longest name of an attempt, in bytes.
	AttemptLength = 64
	// BundleNumber is the greatest bundle number: the ten digits of a temp name.
	BundleNumber = 9_999_999_999
	// FileCount bounds the size and the record count that a FileResult may claim
	// for one file, so that sums do not overflow.
	FileCount = 1 << 43
	// CommitDestinations is the most destinations in one commit.
	CommitDestinations = 1_000_000
	// CommitFiles is the most final files in one plan, empty shards included.
	CommitFiles = 5_000_000
	// PaneFiles is the number of waiting temp objects at which a window of a
	// continuous pipeline commits without waiting any longer.
	PaneFiles = 100_000
	// PaneRuns is the number of runs of windows whose pane counts are kept exactly.
	PaneRuns = 512
	// OpenFolders is the most folders that can wait for their _SUCCESS.
	OpenFolders = 100_000
	// Causes is the most causes by which dead letters are counted; the rest are "other".
	Causes = 32
	// CauseBytes is the longest cause that a FileResult may give.
	CauseBytes = 512
	// LateFileSize is the size up to which late files are joined when the
	// pipeline has no file size of its own.
	LateFileSize = 64 << 20
	// ClockSkew is how far an event time may lie after its bundle's cut and
	// still move the watermark.
	ClockSkew = time.Minute
	// PlansKept is the number of plans that stay in the target.
	PlansKept = 8
	// CheckpointBytes is the size of the FileResults after which a continuous
	// pipeline saves a checkpoint, though it has committed nothing.
	CheckpointBytes = 256 << 10
	// SweepInterval is the least time between two searches for losing attempts'
	// temp objects.
	SweepInterval = 10 * time.Second
	// JoinMemory is what the joins of one process may hold between them.
	JoinMemory = 128 << 20
	// JoinInMemory is the size up to which a join holds a part, or its result, whole.
	JoinInMemory = 8 << 20
)
