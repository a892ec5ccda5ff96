package record

import "encoding/binary"

// maxGuesses is how many of an object's members are guessed.
const maxGuesses = 32

// A guess is a member's name as the last record spelled it, with its quotes and colon. Records mostly
// have the members of the one before, and two comparisons then stand for reading the name and looking it up.
// The same bytes always mean the same, so a guess changes no result.
type guess struct {
	words, masks [2]uint64
	size         int // 0 if there is no guess
	child        *node
}

const guessBytes = 16

// skimmedAll is what skim returns in place of a member once the object has ended.
const skimmedAll = -1

func (g *guess) fits(b []byte, i int) bool {
	if i+guessBytes > len(b) {
		return false
	}
	b = b[i : i+guessBytes]
	return (binary.LittleEndian.Uint64(b)^g.words[0])&g.masks[0]|(binary.LittleEndian.Uint64(b[8:])^g.words[1])&g.masks[1] == 0 && g.size > 0
}

func (g *guess) learn(text []byte, child *node) {
	if len(text) > guessBytes {
		return
	}
	var b [guessBytes]byte
	n := copy(b[:], text)
	g.words = [2]uint64{binary.LittleEndian.Uint64(b[:]), binary.LittleEndian.Uint64(b[8:])}
	g.masks = [2]uint64{1<<(8*n) - 1, 1<<(8*max(n-8, 0)) - 1}
	g.size, g.child = n, child
}
