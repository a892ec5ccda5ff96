package limit

// Limits of file formats and writers.
const (
	// Columns is the most columns that a CSV or Parquet file has, besides the
	// one for extra fields.
	Columns = 1000
	// ColumnName is the longest name of an inferred column, in bytes. A field
	// with a longer name stays among the extra fields.
	ColumnName = 128
	// DecimalDigits is the greatest precision of a decimal column.
	DecimalDigits = 38
	// InferRecords is how many records columns are inferred from.
	InferRecords = 10_000
	// RowGroupBytes is the size at which a joined Parquet file starts a new row group.
	RowGroupBytes = 8 << 20
	// BundleBuffer is the memory for one bundle's rows. Beyond it the largest
	// files are written early. It is fixed, so that the bytes written do not
	// depend on the machine.
	BundleBuffer = 48 << 20
	// BundlesAtOnce caps how many full buffers one process holds, however many
	// cores it has.
	BundlesAtOnce = 8
	// BundleFiles is the most temp objects that one bundle may need. Each costs
	// memory until the attempt is announced.
	BundleFiles = 500_000
	// BundleUploads is how many temp objects of one bundle are put at once.
	BundleUploads = 32
)
