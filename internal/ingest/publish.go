package ingest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
)

// packBytes is the size of a pack read from a file, where the server allows it.
const packBytes = 512 << 10

// drainTime is how long a live input's last records may take to be published
// after the command is stopped. They have left the pipe, and cannot be read again.
const drainTime = 5 * time.Second

// Progress is how far publishing has come, over all inputs.
type Progress struct {
	// Bytes is how much of the inputs, as they are stored, has been dealt with.
	Bytes int64 `json:"bytes"`
	// Added counts the records that this call added, rejected ones included.
	Added int64 `json:"added"`
	// Present counts the records that another call had added.
	Present int64 `json:"present"`
}

// Publish adds the inputs' records to the pipeline's own stream, in order, and
// leaves out what is there already. It calls report, which may be nil, after
// each message. With an error, it returns the progress that it had made.
func (in *Inputs) Publish(ctx context.Context, p *control.Pipeline, report func(Progress)) (Progress, error) {
	if !p.Spec.OwnsSource() {
		return Progress{}, refuse("pipeline %s has no stream of its own, so files cannot be published to it", p.Spec.Name)
	}
	s := p.Spec
	s.Columns = cmp.Or(s.Columns, p.State().Columns)
	numbers, err := numbersOf(s)
	if err != nil {
		return Progress{}, err
	}
	var progress Progress
	for _, f := range in.files {
		job := &publisher{file: f, pipeline: p, numbers: numbers, base: progress.Bytes, progress: &progress, report: report}
		if err := job.run(ctx); err != nil {
			return progress, f.failed(err)
		}
	}
	return progress, nil
}

// publisher publishes one input.
type publisher struct {
	file     *file
	pipeline *control.Pipeline
	numbers  numberFields
	log      *inputLog

	base     int64 // the bytes of the inputs before this one
	counted  int64 // this one's records in progress
	progress *Progress
	report   func(Progress)
}

func (p *publisher) run(ctx context.Context) error {
	p.log = newInputLog(p.pipeline, p.file)
	if err := p.log.sync(ctx); err != nil {
		return err
	}
	for !p.log.at.end {
		p.count(0, 0)
		from := p.log.at
		if err := p.pass(ctx); err != nil && (!errors.Is(err, errOutOfStep) || p.log.at == from) {
			return err
		}
	}
	p.count(0, p.file.size)
	return nil
}

// count reports the progress after this publisher has added so many more records.
func (p *publisher) count(added, bytes int64) {
	p.progress.Added += added
	p.progress.Present += p.log.at.count() - p.counted - added
	p.progress.Bytes = max(p.progress.Bytes, p.base+bytes)
	if p.counted = p.log.at.count(); p.report != nil {
		p.report(*p.progress)
	}
}

// pass reads the input from its start, and publishes it from the log's position
// while it reads on.
func (p *publisher) pass(ctx context.Context) error {
	appendCtx := ctx
	if p.file.live != nil {
		var cancel context.CancelFunc
		appendCtx, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTime, cancel) })()
	}
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	type queuedMessage struct {
		message
		bytes int64
	}
	queue, from := make(chan queuedMessage, queued), p.log.at
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(queue)
		return p.produce(readCtx, from, func(m message, bytes int64) { queue <- queuedMessage{m, bytes} })
	})

	var err error
	for m := range queue { // To its end, so that the reader never blocks.
		if err != nil {
			continue
		}
		var added int64
		if added, err = p.log.append(appendCtx, m.message); err != nil {
			stopReading()
		}
		p.count(added, m.bytes)
	}
	if readErr := reading.Wait(); err == nil {
		return readErr
	}
	return err
}

// produce cuts the input into the messages that follow a position. It sends each
// with the number of stored bytes read so far.
func (p *publisher) produce(ctx context.Context, from position, send func(message, int64)) error {
	f := p.file
	styles, err := f.numberStyles(ctx, p.numbers)
	if err != nil {
		return err
	}
	var out sink
	use := func(r *input.Reader, stored *tally) error {
		template := record.Pack{Input: f.name, Text: r.Info().Format == input.Text, Styles: styles}
		packs := newPacker(template, min(packBytes, p.log.maxData), from, func(m message) { send(m, stored.size) })
		if out, packs.inPlace = packs, f.inPlace; p.pipeline.Spec.SkipShuffle {
			if out, err = newSplitter(p.pipeline.Spec, packs); err != nil {
				return err
			}
		}
		err := copyRecords(out, r, from.records)
		if err == nil || f.live != nil {
			out.flush()
		}
		if err == nil {
			packs.end()
		}
		if line := r.Info().Total; line > 0 && err == nil {
			zerolog.Ctx(ctx).Warn().Msgf("%s: its last row, on line %d, looks like a total, and is a record all the same", f.name, line)
		}
		if f.guessed1252(r.Info()) && !f.guessed1252(f.info) {
			zerolog.Ctx(ctx).Warn().Msg(f.name + " " + note1252)
		}
		return err
	}
	if f.live == nil {
		return f.read(ctx, use)
	}
	flush := func() {
		if out != nil {
			out.flush()
		}
	}
	// The pump watches ctx itself, and first hands out what it holds.
	return f.parse(&tally{ctx: context.WithoutCancel(ctx), src: f.live.reader(ctx, flush)}, use)
}

// sink takes records and makes messages of them.
type sink interface {
	add(input.Record)
	flush()
}

// copyRecords gives out all of r's records but the first skip.
func copyRecords(out sink, r *input.Reader, skip int64) error {
	for {
		rec, err := r.Next()
		switch {
		case err == nil && skip > 0:
			skip--
		case err == nil:
			out.add(rec)
			if packs, ok := out.(*packer); ok {
				packs.fill(r)
			}
		case skip > 0 && errors.Is(err, io.EOF):
			return refuse("the pipeline holds %d more of its records than it has: was it read in another way before?", skip)
		default:
			return ignoreEOF(err)
		}
	}
}
