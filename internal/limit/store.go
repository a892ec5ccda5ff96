package limit

// Limits on reading a target.
const (
	// ManifestsAtOnce is how many manifests or plans are fetched in parallel.
	ManifestsAtOnce = 32
	// VerifyAtOnce is how many files verify reads in parallel.
	VerifyAtOnce = 32
	// VerifyProblems is how many problems a report spells out; it counts them all.
	VerifyProblems = 1000
	// ClearBatch is how many names are gathered for one delete while a target is cleared.
	ClearBatch = 8000
)
