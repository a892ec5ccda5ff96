package limit

// Limits on a pipeline's spec.
const (
	// NameLength keeps a pipeline's stream names within a file name's length.
	NameLength = 64
	// Shards is the most files that --shards may ask for in a destination.
	Shards = 10_000
	// KeyGroups is Flink's bound on maxParallelism.
	KeyGroups = 32_768
	// Replicas is the most copies that JetStream keeps of a stream.
	Replicas = 5
)
