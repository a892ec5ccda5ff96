package oracle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// findings collects what is wrong, and keeps the first few.
type findings struct {
	first []string
	count int
}

func (f *findings) addf(format string, args ...any) {
	const most = 12
	if f.count++; f.count <= most {
		f.first = append(f.first, fmt.Sprintf(format, args...))
	}
}

func (f *findings) err() error {
	if f.count == 0 {
		return nil
	}
	text := strings.Join(f.first, "\n")
	if more := f.count - len(f.first); more > 0 {
		text += fmt.Sprintf("\nand %d more", more)
	}
	return errors.New(text)
}

// census ticks off the events that one stage's results account for.
type census struct {
	*Ledger
	findings
	seen []bool
}

func (l *Ledger) census() *census { return &census{Ledger: l, seen: make([]bool, len(l.fates))} }

// tick counts the event that a line stands for, and reports whether it is new and welcome.
func (c *census) tick(line []byte, where string) (id int, ok bool) {
	id, ok = idOf(line)
	switch {
	case !ok:
		c.addf("%s holds %.100q, which nobody published", where, line)
	case id >= len(c.fates) || c.fates[id] == refused:
		c.addf("%s holds event %d, which was refused or never sent", where, id)
	case c.seen[id]:
		c.addf("event %d is doubled: it comes again in %s", id, where)
	default:
		c.seen[id] = true
		return id, true
	}
	return 0, false
}

// deadLetters counts dead letters, given as JSON Lines.
func (c *census) deadLetters(letters []byte, where string) {
	for line := range bytes.Lines(letters) {
		var letter struct{ Reason, Data string }
		if err := json.Unmarshal(line, &letter); err != nil || letter.Reason == "" {
			c.addf("%s holds %.100q, which is no dead letter with a reason", where, line)
			continue
		}
		data := bytes.TrimSuffix([]byte(letter.Data), []byte("\n"))
		switch id, ok := c.tick(data, where); {
		case ok && !c.Bad(id):
			c.addf("good event %d is a dead letter: %s", id, letter.Reason)
		case ok && !bytes.Equal(data, c.Line(id)):
			c.addf("the dead letter of event %d has other bytes: %.100q", id, data)
		}
	}
}

// lost reports the acknowledged events that are due and were not counted.
func (c *census) lost(due func(id int) bool) {
	for id, f := range c.fates {
		if f == acknowledged && !c.seen[id] && due(id) {
			c.addf("event %d is lost", id)
		}
	}
}

func always(int) bool { return true }
