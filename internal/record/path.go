package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// node is a place in a record that some path wants, and where the last pass
// found it.
type node struct {
	name  string
	index int // the name as an array index, if it is one

	pass       uint64
	start, end int

	children []*node
	indexed  []*node // those whose name is an array index
	// Most members are not wanted, and the table says so in one step. It has
	// the child for each slot, or the node itself where several share one.
	table  *[slots]*node
	byName map[string]*node
	// guesses are the first members of the object that was here last.
	guesses []guess
}

const slots = 128

// slot hashes the name at the start of b. Its closing quote must follow it, so
// that an empty name needs no test.
func slot(b []byte, length int) uint {
	return (uint(length)*29 + uint(b[0]) + uint(b[length/2])*5) % slots
}

func (n *node) element(index int) *node {
	if n != nil {
		for _, c := range n.indexed {
			if c.index == index {
				return c
			}
		}
	}
	return nil
}

func (n *node) forget() {
	n.pass = 0
	for _, c := range n.children {
		c.forget()
	}
}

// add returns the child of that name, making it if need be.
func (n *node) add(name string) *node {
	if c := n.byName[name]; c != nil {
		return c
	}
	c := &node{name: name}
	if index, err := strconv.Atoi(name); err == nil && strconv.Itoa(index) == name {
		c.index, n.indexed = index, append(n.indexed, c)
	}
	if n.table == nil {
		n.table, n.byName, n.guesses = new([slots]*node), map[string]*node{}, make([]guess, maxGuesses)
	}
	clear(n.guesses)
	n.children, n.byName[name] = append(n.children, c), c
	if entry := &n.table[slot([]byte(name+`"`), len(name))]; *entry == nil {
		*entry = c
	} else {
		*entry = n
	}
	return c
}

// mixedDots is the most dots for which every reading of a path is tried; their
// number doubles with each dot.
const mixedDots = 7

// addPath adds every reading of a path, since a dot may part two names or be
// part of one. It returns their ends, those with the longest first name first.
func (n *node) addPath(path string) []*node {
	ends := []*node{n.add(path)}
	if strings.Count(path, ".") > mixedDots {
		for name := range strings.SplitSeq(path, ".") {
			n = n.add(name)
		}
		return append(ends, n)
	}
	for i := len(path) - 1; i >= 0; i-- {
		if path[i] == '.' {
			ends = append(ends, n.add(path[:i]).addPath(path[i+1:])...)
		}
	}
	return ends
}

type origin int

const (
	fromBody origin = iota
	fromSubject
	fromHeader
	fromAttribute
	fromSequence
	fromTime
)

// field is a parsed path.
type field struct {
	path   string // as the user wrote it
	origin origin
	name   string // the path without its prefix
	token  int    // of the subject: from 1, from -1 for the last, or 0 for all

	style Style // in the last pack whose numbers were read

	nodes  []*node // where the record may hold it, in order of preference
	inData []*node // where a CloudEvent's data may
}

func parseField(path string) (field, error) {
	f := field{path: path, name: path}
	switch path {
	case "message:sequence":
		return field{path: path, origin: fromSequence}, nil
	case "message:time":
		return field{path: path, origin: fromTime}, nil
	}
	prefix, rest, found := strings.Cut(path, ":")
	if found && slices.Contains([]string{"field", "subject", "header", "ce"}, prefix) {
		f.name = rest
	} else {
		prefix = "field"
	}
	switch prefix {
	case "subject":
		f.origin = fromSubject
		if rest == "" {
			return f, nil
		}
		var err error
		if f.token, err = strconv.Atoi(rest); err != nil || f.token == 0 {
			return f, fmt.Errorf("field `%s`: write subject:1 for the first token, subject:-1 for the last, or subject: for all", path)
		}
	case "header":
		f.origin = fromHeader
	case "ce":
		f.origin, f.name = fromAttribute, strings.ToLower(rest)
	}
	if path == "" {
		return f, errors.New("a field's name is empty")
	}
	if f.name == "" {
		return f, fmt.Errorf("field `%s`: a name must follow the colon", path)
	}
	return f, nil
}

// MemberName returns a path without its "field:", or false if it leads outside the record's body.
func MemberName(path string) (name string, ok bool) {
	if f, _ := parseField(path); f.origin == fromBody {
		return f.name, true
	}
	return "", false
}

// subjectToken returns token n of a subject, or "" if there is none.
func subjectToken(subject string, n int) string {
	if n == 0 {
		return subject
	}
	if n < 0 {
		n += strings.Count(subject, ".") + 2
	}
	for token := range strings.SplitSeq(subject, ".") {
		if n--; n == 0 {
			return token
		}
	}
	return ""
}
