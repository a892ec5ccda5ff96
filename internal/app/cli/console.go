package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/millrace/millrace/internal/record"
)

const eraseLine = "\r\x1b[K"

// console is standard error, on which logs scroll above a progress bar.
type console struct {
	file     *os.File
	terminal bool

	mu  sync.Mutex
	bar string
}

func newConsole(file *os.File) *console {
	return &console{file: file, terminal: term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar == "" {
		return c.file.Write(p)
	}
	_, err := c.file.WriteString(eraseLine + string(p) + c.bar)
	return len(p), err
}

func (c *console) showBar(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if width, _, err := term.GetSize(int(c.file.Fd())); err == nil && width > 1 {
		text = fmt.Sprintf("%.*s", width-1, text) // a wrapped line could not be erased
	}
	if text != c.bar {
		c.bar = text
		_, _ = c.file.WriteString(eraseLine + text)
	}
}

func (c *console) clearBar() { c.showBar("") }

type logFlags struct{ level, format string }

func addLogFlags(flags *pflag.FlagSet) *logFlags {
	l := &logFlags{}
	flags.StringVar(&l.level, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&l.format, "log-format", "text", "text or json")
	return l
}

// logger returns the process's log. In the form for people, each message goes through reword.
func (l *logFlags) logger(c *console, reword func(string) string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(l.level)
	if err != nil {
		return zerolog.Nop(), fmt.Errorf("--log-level %q: choose one of debug, info, warn, error", l.level)
	}
	log := zerolog.New(c).Level(level).With().Timestamp().Logger()
	switch l.format {
	case "json":
		return log, nil
	case "text":
		plain := !c.terminal || os.Getenv("NO_COLOR") != ""
		return log.Output(zerolog.ConsoleWriter{Out: c, NoColor: plain, TimeFormat: time.TimeOnly, FormatPrepare: func(fields map[string]any) error {
			if message, ok := fields[zerolog.MessageFieldName].(string); ok {
				fields[zerolog.MessageFieldName] = reword(message)
			}
			return nil
		}}), nil
	}
	return log, fmt.Errorf("--log-format %q: choose text or json", l.format)
}

// printable is [record.Printable] for text of several lines.
func printable(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = record.Printable(line)
	}
	return strings.Join(lines, "\n")
}
