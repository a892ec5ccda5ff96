package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/app/status"
	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/record"
)

const (
	// recentShown is how many commits are shown, and dead letters of each stage.
	recentShown = 8
	// maxTextShown is the most bytes shown of a dead letter's data or reason.
	maxTextShown = 400
)

const (
	// recentEvery spaces the readings of a pipeline's commits and dead letters.
	recentEvery = 4 * time.Second
	// mostEvents bounds the committed events of one reading. A large commit has many.
	mostEvents = 32
)

// recent is a pipeline's last commits and dead letters, the newest first.
type recent struct {
	Commits         []commitRow `json:"commits,omitempty"`
	CommitError     string      `json:"commit_error,omitempty"`
	DeadLetters     []letterRow `json:"dead_letters,omitempty"`
	DeadLetterError string      `json:"dead_letter_error,omitempty"`

	readAt  time.Time
	counts  counts
	settled bool // read twice at these counts, since a report can be ahead of a relay
}

type counts struct{ commits, deadLetters int64 }

type commitRow struct {
	Commit      int64     `json:"commit"`
	Time        time.Time `json:"time"`
	WindowStart string    `json:"window_start,omitempty"`
	Pane        int       `json:"pane"`
	Files       int       `json:"files"`
	Records     int64     `json:"records"`
	Bytes       int64     `json:"bytes"`
	Name        string    `json:"name,omitempty"` // of one of the files
	// Partial says that not all of the commit's events were read.
	Partial bool `json:"partial,omitempty"`

	events int
}

type letterRow struct {
	Stage  control.Stage `json:"stage"`
	Reason string        `json:"reason"`
	Place  string        `json:"place"`
	Data   string        `json:"data"`

	seq uint64
}

// readRecent reads only when a count has moved, so a quiet pipeline costs its target nothing.
func (d *Dashboard) readRecent(ctx context.Context, shown *status.Pipeline) {
	var now counts
	for _, s := range shown.Stages {
		if now.deadLetters += s.DeadLetters; s.Files != nil {
			now.commits = s.Files.Commits
		}
	}
	d.mu.Lock()
	registry, known := d.registry, d.pasts[shown.ID]
	var last recent
	if known != nil {
		last = known.recent
	}
	d.mu.Unlock()
	if known == nil || now == (counts{}) || time.Since(last.readAt) < recentEvery || last.settled && last.counts == now {
		return
	}
	p, err := registry.Get(ctx, shown.Name)
	if err != nil || p.ID != shown.ID {
		return // the next report says what has happened
	}
	next := recent{counts: now}
	if now.commits > 0 {
		if next.Commits, err = lastCommits(ctx, p); err != nil {
			next.CommitError = "cannot read the committed events: " + err.Error()
		}
	}
	for _, s := range shown.Stages {
		if s.DeadLetters == 0 {
			continue
		}
		letters, err := d.deadLetters(ctx, p, s.Name, recentShown)
		if err != nil {
			next.DeadLetterError = fmt.Sprintf("cannot read the dead letters of the %s stage: %v", s.Name, err)
		}
		for _, letter := range slices.Backward(letters) {
			next.DeadLetters = append(next.DeadLetters, describeLetter(s.Name, letter))
		}
	}
	slices.SortStableFunc(next.DeadLetters, func(a, b letterRow) int { return cmp.Compare(b.seq, a.seq) })
	next.readAt, next.settled = time.Now(), last.counts == now && next.CommitError+next.DeadLetterError == ""
	d.mu.Lock()
	known.recent = next
	d.mu.Unlock()
}

func lastCommits(ctx context.Context, p *control.Pipeline) (rows []commitRow, err error) {
	events := p.Committed()
	m, err := events.Last(ctx, events.Subject())
	for read := 0; err == nil && m != nil && read < mostEvents; read++ {
		var event commit.Event
		if event, err = commit.DecodeEvent(m.Data); err != nil {
			break
		}
		if len(rows) == 0 || rows[len(rows)-1].Commit != event.Commit {
			if len(rows) == recentShown {
				break
			}
			rows = append(rows, commitRow{Commit: event.Commit, Time: m.Time, WindowStart: event.WindowStart, Pane: event.Pane})
		}
		rows[len(rows)-1].add(event)
		seq := m.Seq
		if m, err = events.Next(ctx, events.Subject(), seq-1); m != nil && m.Seq >= seq {
			break // the earlier ones have expired, or there are none
		}
	}
	return rows, err
}

func (r *commitRow) add(event commit.Event) {
	r.events++
	r.Files, r.Partial = r.Files+len(event.Files), r.events < event.Parts
	for _, f := range event.Files {
		r.Records, r.Bytes = r.Records+f.Records, r.Bytes+f.Size
	}
	if len(event.Files) > 0 {
		r.Name = event.Files[0].Name
	}
}

func describeLetter(stage control.Stage, letter deadletter.Letter) letterRow {
	place := "sequence " + strconv.FormatUint(letter.Seq, 10)
	if letter.File != "" {
		place = letter.File + ":" + strconv.Itoa(letter.Line)
	}
	return letterRow{Stage: stage, Reason: clip(letter.Reason), Place: clip(place), Data: clip(string(letter.Data)), seq: letter.Seq}
}

// clip bounds users' text, and escapes the bytes that JSON would replace.
func clip(text string) string {
	if len(text) <= maxTextShown {
		return record.Printable(strings.TrimSuffix(text, "\n"))
	}
	end := maxTextShown
	for end > maxTextShown-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return record.Printable(text[:end]) + "…"
}
