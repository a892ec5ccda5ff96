package writer

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
)

// BenchmarkBundle sorts and encodes one bundle on one core, with no NATS and no store.
func BenchmarkBundle(b *testing.B) {
	const records = 100_000
	const columns = "id:int,d:int,at:timestamp,user,amount:float,paid:bool,ref,note"
	for _, c := range []struct {
		name         string
		destinations int
		spec         spec.Spec
	}{
		{"gzip", 8, spec.Spec{Files: spec.Files{Compression: "gzip"}}},
		{"zstd", 8, spec.Spec{Files: spec.Files{Compression: "zstd"}}},
		{"gzip-windowed", 8, spec.Spec{Files: spec.Files{Compression: "gzip"}, EventTime: spec.EventTime{Time: "at", Window: time.Minute}}},
		{"gzip-10000", 10_000, spec.Spec{Files: spec.Files{Compression: "gzip"}}},
		{"csv-gzip", 8, spec.Spec{Files: spec.Files{Format: "csv", Compression: "gzip", Columns: columns}}},
		{"parquet-zstd", 8, spec.Spec{Files: spec.Files{Format: "parquet", Compression: "zstd", Columns: columns}}},
		{"parquet-zstd-10000", 10_000, spec.Spec{Files: spec.Files{Format: "parquet", Compression: "zstd", Columns: columns}}},
	} {
		b.Run(c.name, func(b *testing.B) {
			lines, _ := events(records, c.destinations)
			m := &record.Message{Header: map[string][]string{"Content-Type": {record.ContentTypePack}}, Data: []byte(strings.Join(lines, "\n"))}
			c.spec.Destination = "d={d}"
			as := must(format.New(format.Config{Format: c.spec.Format, Compression: c.spec.Compression, Columns: c.spec.Columns}))
			var pool chunkPool
			b.ReportAllocs()
			for b.Loop() {
				s := must(newSorter(&c.spec, as, &pool, 0))
				for r := range s.program.Records(m) {
					if err := s.add(r); err != nil {
						b.Fatal(err)
					}
				}
				for _, f := range s.closeDownTo(0, 0) {
					check(b, f.seal(as))
					f.body.release()
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
		})
	}
}
