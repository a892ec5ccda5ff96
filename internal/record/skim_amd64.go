//go:build !purego

package record

// skims says whether skim does anything on this processor.
const skims = true

// skim takes an object's members from the given one on, which starts at i, for as long as each is as
// guessed, has a string of plain ASCII or a number without an exponent, and is followed at once by a
// comma or the closing brace. It returns the first member that it has left and where that starts, or
// after the brace, skimmedAll and the offset beyond it. It refuses nothing: that is for [parser.object].
//
// This loop is where a pipeline spends its time, and sixteen bytes at a time it takes half the instructions.
//
//go:noescape
func skim(b []byte, i int, guesses []guess, member int, pass uint64) (left, from int)
