package limit

// Limits on reading files.
const (
	// InputHead is how much of an input is looked at to tell its format,
	// encoding and CSV dialect.
	InputHead = 256 << 10
	// InputColumns is the most columns that a CSV input may have: as many as a
	// spreadsheet holds.
	InputColumns = 16384
	// InputTitleRows is how many rows may stand above a CSV header.
	InputTitleRows = 30
	// InputLayers is how many times over an input may be compressed.
	InputLayers = 3
	// InputZstdWindow is the most memory that a zstd input may ask for. It is
	// the default of the zstd tool.
	InputZstdWindow = 128 << 20
	// InputExpansion is how many times its size a compressed input may expand
	// to, once it has given InputExpansionFloor bytes. Real logs stay under 50.
	InputExpansion = 250
	// InputExpansionFloor is the size up to which any expansion is accepted.
	InputExpansionFloor = 256 << 20
	// InputExcerpt is how much of a record that is too large its dead letter keeps.
	InputExcerpt = 64 << 10
	// InputSample is how many of an input's first records are checked against
	// the spec before anything is written.
	InputSample = 1000
	// InputSampleBytes ends a sample early when its records are large.
	InputSampleBytes = 4 << 20
	// InputPack is the size of a pack read from a file, where the server allows it.
	InputPack = 512 << 10
	// InputChunk is how much input is split by key group at a time when
	// publishers partition.
	InputChunk = 8 << 20
)
