package ingest

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/pipeline/dedupe"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/internal/state/engine"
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
	// First and Last are the sequences that would be read of a stream, as far as they are known.
	First   uint64          `json:"first,omitempty"`
	Last    *uint64         `json:"last,omitempty"`
	Records []RecordPreview `json:"records"`
}

// RecordPreview is where one record would go.
type RecordPreview struct {
	Line     int               `json:"line"`
	Sequence uint64            `json:"sequence,omitempty"` // of a stream's message
	Key      *string           `json:"key,omitempty"`
	Group    *int              `json:"group,omitempty"`
	Time     *time.Time        `json:"time,omitempty"`
	Numbers  map[string]string `json:"numbers,omitempty"`
	// Path is that of the first file of the record's destination and window.
	Path string `json:"path,omitempty"`
	// DeadLetter is why a stage would not take the record.
	DeadLetter string `json:"dead_letter,omitempty"`
	// Data is the start of the record as it came.
	Data string `json:"data"`
	// Element counts the records that --unwrap and --explode made of it, from 1.
	Element int `json:"element,omitempty"`
	// Filtered says that shaping leaves it out, and Shaped is the start of what shaping makes of it.
	Filtered bool   `json:"filtered,omitempty"`
	Shaped   string `json:"shaped,omitempty"`
	// Duplicate says that --dedupe leaves it out, for a record that is shown before it.
	Duplicate bool `json:"duplicate,omitempty"`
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

// previewer reads records with the stages' own programs.
type previewer struct {
	spec    spec.Spec
	numbers numberFields
	shown   *program.Program // finds the time and the numbers, whether or not a stage needs them

	files    *program.Program // nil without a files stage
	encoder  *format.Encoder
	fileName *naming.FileName
	keyed    *engine.Engine // nil without a keyed stage
	seen     *dedupe.Sample // nil without --dedupe
}

func newPreviewer(s spec.Spec) (p *previewer, err error) {
	s = s.ForSource()
	p = &previewer{spec: s}
	if p.numbers, err = numbersOf(s); err != nil {
		return nil, err
	}
	if s.HasFiles() {
		f, err := format.New(s.FormatConfig(s.Columns))
		if err != nil {
			return nil, err
		}
		if p.files, p.encoder, err = s.FilesProgram(f); err != nil {
			return nil, err
		}
		if p.fileName, err = naming.ParseFileName(s.Prefix, s.ShardTemplate, s.Suffix, s.Windowed()); err != nil {
			return nil, err
		}
	}
	if s.HasKeyed() {
		if p.keyed, err = engine.NewReader(engine.ConfigOf(&s)); err != nil {
			return nil, err
		}
	}
	if s.Dedupe != "" {
		if p.seen, err = dedupe.NewSample(&s); err != nil {
			return nil, err
		}
	}
	shown := s.Shaped()
	shown.Time = s.Time
	for _, name := range p.numbers.names {
		shown.Fields = append(shown.Fields, memberPath(name))
	}
	p.shown, err = program.Compile(shown)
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
		shown.Records = append(shown.Records, p.records(&records[i])...)
	}
	return shown, err
}

// records shows the first few of what a record is shaped into.
func (p *previewer) records(came *record.Record) (shown []RecordPreview) {
	for r := range p.shown.Shape(came) {
		if r.Element > previewRecords {
			break
		}
		shown = append(shown, p.shaped(r, came.Data))
	}
	return shown
}

// shaped shows one result of shaping, beside the record that came.
func (p *previewer) shaped(r *record.Record, came []byte) RecordPreview {
	shown := RecordPreview{Filtered: true}
	if p.seen != nil && p.seen.Duplicate(r) {
		shown = RecordPreview{Duplicate: true}
	} else if r.Skipped == 0 {
		shown = p.record(r)
	}
	_, shown.Line = r.Place()
	shown.Data, shown.Element = fmt.Sprintf("%.200s", came), r.Element
	if written := cmp.Or(p.files, p.shown); p.spec.Shapes() && !shown.Filtered && written.Read(r) == nil {
		shown.Shaped = fmt.Sprintf("%.1000s", written.Fields().JSON())
	}
	return shown
}

// record shows where a shaped record goes.
func (p *previewer) record(r *record.Record) RecordPreview {
	shown := RecordPreview{Numbers: map[string]string{}}
	if err := cmp.Or(p.key(r, &shown), p.place(r, &shown)); err != nil {
		shown.DeadLetter = err.Error()
	}
	if p.shown.Read(r) != nil {
		return shown
	}
	if t, err := p.shown.Time(); err == nil && p.spec.Time != "" {
		shown.Time = &t
	}
	for i, name := range p.numbers.names {
		if number, _ := p.shown.Fields().Number(i); number != nil {
			shown.Numbers[name] = string(number)
		}
	}
	return shown
}

func (p *previewer) key(r *record.Record, shown *RecordPreview) error {
	if p.keyed == nil {
		return nil
	}
	key, group, err := p.keyed.Check(r)
	if key != nil {
		shown.Key, shown.Group = new(string(key)), &group
	}
	return err
}

func (p *previewer) place(r *record.Record, shown *RecordPreview) error {
	if p.files == nil {
		return nil
	}
	folder, t, err := p.files.Place(nil, r)
	if err != nil {
		return err
	}
	if p.spec.Windowed() {
		t = commit.MillisOf(t).WindowStart(p.spec.Window).Time()
	}
	shown.Path = path.Join(string(folder), p.fileName.Name(0, max(1, p.spec.Shards), t, 0))
	_, err = p.encoder.Append(nil)
	return err
}
