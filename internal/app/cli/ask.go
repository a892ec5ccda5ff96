package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// ask has the person at the terminal confirm something. Without a terminal the answer is no.
func (a *app) ask(ctx context.Context, what string) bool {
	if in, ok := a.stdin.(*os.File); !ok || !term.IsTerminal(int(in.Fd())) || !term.IsTerminal(int(a.stderr.file.Fd())) {
		return false
	}
	fmt.Fprintf(a.stderr, "%s.\nGo on? [y/N] ", printable(what))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		return word == "y" || word == "yes"
	case <-ctx.Done():
		return false
	}
}
