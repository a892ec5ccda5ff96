package ingest

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
)

// previewRecords is how many records of each input a preview shows.
const previewRecords = 10

// Preview is what a run would make of its inputs.
type Preview struct {
	Inputs []InputPreview `json:"inputs"`
}

// InputPreview is what was detected about one input, with its first records.
type InputPreview struct {
	Name        string            `json:"name"`
	Size        int64             `json:"size"`
	Format      string            `json:"format"`
	Compression string            `json:"compression,omitempty"`
	Encoding    string            `json:"encoding"`
	Delimiter   string            `json:"delimiter,omitempty"`
	HeaderLine  int               `json:"header_line,omitempty"`
	Columns     []string          `json:"columns,omitempty"`
	Numbers     map[string]string `json:"numbers,omitempty"` // each field's style
	Records     []RecordPreview   `json:"records"`
}

// RecordPreview is where one record would go.
type RecordPreview struct {
	Line    int               `json:"line"`
	Key     *string           `json:"key,omitempty"`
	Group   *int              `json:"group,omitempty"`
	Time    *time.Time        `json:"time,omitempty"`
	Numbers map[string]string `json:"numbers,omitempty"`
	// Path is that of the first file of the record's destination and window.
	Path string `json:"path,omitempty"`
	// DeadLetter is why a stage would not take the record.
	DeadLetter string `json:"dead_letter,omitempty"`
	// Data is the start of the record.
	Data string `json:"data"`
}

// Preview shows the first records of each input under a normalized spec. Records
// with no time of their own are shown as if they were published now.
func (in *Inputs) Preview(ctx context.Context, s spec.Spec) (*Preview, error) {
	p, err := newPreviewer(s)
	if err != nil {
		return nil, err
	}
	preview := &Preview{Inputs: []InputPreview{}}
	for _, f := range in.files {
		shown, err := p.input(ctx, f)
		if err != nil {
			return nil, f.failed(err)
		}
		preview.Inputs = append(preview.Inputs, shown)
	}
	return preview, nil
}

// previewer reads records with the parts that the stages use.
type previewer struct {
	spec        spec.Spec
	numbers     numberFields
	destination *naming.Destination
	fileName    *naming.FileName
	times       *record.TimeParser
	keyer       *keying.Keyer
	scanner     *record.Scanner
	index       map[string]int // of each path in the scanner
}

func newPreviewer(s spec.Spec) (p *previewer, err error) {
	p = &previewer{spec: s, index: map[string]int{}}
	paths, _, err := fieldsOf(s)
	if err != nil {
		return nil, err
	}
	if p.numbers, err = numbersOf(s); err != nil {
		return nil, err
	}
	for _, name := range p.numbers.names {
		paths = append(paths, memberPath(name))
	}
	for i, field := range paths {
		p.index[field] = i
	}
	if p.destination, err = naming.ParseDestination(s.Destination); err != nil {
		return nil, err
	}
	if p.times, err = record.NewTimeParser(s.TimeFormat, s.Timezone); err != nil {
		return nil, err
	}
	if s.HasFiles() {
		if p.fileName, err = naming.ParseFileName(s.Prefix, s.ShardTemplate, s.Suffix, s.Windowed()); err != nil {
			return nil, err
		}
	}
	if s.Key != "" {
		if p.keyer, err = newKeyer(s); err != nil {
			return nil, err
		}
	}
	p.scanner, err = record.NewScanner(paths...)
	return p, err
}

// memberPath is the path of a record's member, in the form that reasons show.
func memberPath(name string) string {
	if strings.Contains(name, ":") {
		return "field:" + name
	}
	return name
}

func (p *previewer) input(ctx context.Context, f *file) (InputPreview, error) {
	shown := InputPreview{
		Name: f.name, Size: f.size, Format: string(f.info.Format), Compression: f.info.Compression, Encoding: f.info.Encoding,
		HeaderLine: f.info.HeaderLine, Columns: f.info.Columns, Numbers: map[string]string{}, Records: []RecordPreview{},
	}
	if f.info.Delimiter != 0 {
		shown.Delimiter = string(f.info.Delimiter)
	}
	styles, err := f.numberStyles(ctx, p.numbers)
	if err != nil {
		return shown, err
	}
	for _, name := range p.numbers.names {
		shown.Numbers[name] = cmp.Or(styles[name], styles[otherFields]).String()
	}
	records, err := f.first(ctx, previewRecords, styles)
	for i := range records {
		shown.Records = append(shown.Records, p.record(&records[i]))
	}
	return shown, err
}

func (p *previewer) record(r *record.Record) RecordPreview {
	shown := RecordPreview{Data: fmt.Sprintf("%.200s", r.Data), Numbers: map[string]string{}}
	_, shown.Line = r.Place()
	err := p.scanner.Scan(r)
	if err == nil {
		err = cmp.Or(p.key(&shown), p.place(&shown), p.readNumbers(&shown))
	}
	if err != nil {
		shown.DeadLetter = err.Error()
	}
	return shown
}

func (p *previewer) value(field string) record.Value { return p.scanner.Value(p.index[field]) }

func (p *previewer) key(shown *RecordPreview) error {
	if p.keyer == nil {
		return nil
	}
	key, group, err := p.keyer.Key(p.value(p.spec.Key))
	if err == nil {
		shown.Key, shown.Group = new(string(key)), &group
	}
	return err
}

func (p *previewer) place(shown *RecordPreview) (err error) {
	t := time.Now().UTC()
	if p.spec.Time != "" {
		if t, err = p.times.Parse(p.value(p.spec.Time)); err != nil {
			return fmt.Errorf("time field `%s`: %w", p.spec.Time, err)
		}
		shown.Time = &t
	}
	if p.fileName == nil {
		return nil
	}
	var values []record.Value
	for _, field := range p.destination.Fields() {
		values = append(values, p.value(field))
	}
	folder, err := p.destination.Append(nil, values, t)
	if err == nil {
		if p.spec.Windowed() {
			t = commit.MillisOf(t).WindowStart(p.spec.Window).Time()
		}
		shown.Path = path.Join(string(folder), p.fileName.Name(0, max(1, p.spec.Shards), t, 0))
	}
	return err
}

func (p *previewer) readNumbers(shown *RecordPreview) error {
	for _, name := range p.numbers.names {
		number, err := p.scanner.Number(p.index[memberPath(name)])
		if err != nil {
			return err
		}
		if number != nil {
			shown.Numbers[name] = string(number)
		}
	}
	return nil
}
