package limit

// Limits on records and on the names that are made from them.
const (
	// RecordBytes is the size of the largest record.
	RecordBytes = 16 << 20
	// Nesting is how deep objects and arrays may lie in a record.
	Nesting = 512
	// NumberDigits is the length of the longest number, written without an
	// exponent. Every float64 fits.
	NumberDigits = 400
	// PackLinesBytes bounds the header that holds a pack's line numbers, since
	// JetStream refuses a message with more than 64 KiB of headers.
	PackLinesBytes = 24 << 10
	// PackStylesBytes bounds the header that holds a pack's number styles.
	PackStylesBytes = 16 << 10
	// ReasonBytes bounds the reason that travels with a rejected record.
	ReasonBytes = 1024

	// PathBytes is S3's limit on an object's key.
	PathBytes = 1024
	// SegmentBytes is the longest file or folder name that MinIO and common
	// file systems take.
	SegmentBytes = 255
	// DestinationBytes leaves room in PathBytes for a file name and for the
	// target's own prefix.
	DestinationBytes = 640
)
