package input

import (
	"bytes"
	"encoding/csv"
	"strings"
	"testing"
)

// BenchmarkRows holds the splitter against the library that it stands in for.
func BenchmarkRows(b *testing.B) {
	const rows = 1000
	for name, row := range map[string]string{
		"plain":  "123456,user-12345,12.5,FR," + strings.Repeat("lorem ipsum ", 10) + "\n",
		"quoted": `"123456","user-12345","12.5","FR","` + strings.Repeat("lorem, ipsum ", 10) + `""x"""` + "\n",
	} {
		text := bytes.Repeat([]byte(row), rows)
		b.Run(name+"/splitter", func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			s := rowSplitter{delimiter: ',', most: 5}
			for b.Loop() {
				for rest := text; len(rest) > 0; {
					size, state := s.split(rest)
					if state != rowDone {
						b.Fatal(state)
					}
					rest = rest[size:]
				}
			}
		})
		b.Run(name+"/encoding-csv", func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				r := csv.NewReader(bytes.NewReader(text))
				r.ReuseRecord = true
				for range rows {
					if _, err := r.Read(); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
