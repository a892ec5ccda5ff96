package record

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// parser validates JSON and notes where the wanted values lie, in one pass.
//
// Its methods take the offset at which to read and return the offset after what
// they read. A negative result is a failure: its complement is the offset of
// the byte at fault.
type parser struct {
	pass     uint64 // marks the nodes that this pass has filled
	newlines bool   // there is a line break between two tokens
	tooDeep  bool
	name     []byte // room to unescape a member's name
}

// at returns 0, which is valid nowhere in JSON, beyond the end.
func at(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }
func isDigit(c byte) bool { return c-'0' <= 9 }

func (p *parser) space(b []byte, i int) int {
	for ; uint(i) < uint(len(b)) && b[i] <= ' '; i++ {
		switch b[i] {
		case ' ', '\t':
		case '\n', '\r':
			p.newlines = true
		default:
			return i
		}
	}
	return i
}

// value reads any value, with room for depth more levels. If n is not nil, the
// values below it are captured.
func (p *parser) value(b []byte, i, depth int, n *node) int {
	switch at(b, i) {
	case '"':
		end, _ := stringEnd(b, i+1)
		return end
	case '{':
		return p.object(b, i, depth, n)
	case '[':
		return p.array(b, i, depth, n)
	case 't':
		if len(b)-i >= 4 && string(b[i:i+4]) == "true" {
			return i + 4
		}
	case 'f':
		if len(b)-i >= 5 && string(b[i:i+5]) == "false" {
			return i + 5
		}
	case 'n':
		if len(b)-i >= 4 && string(b[i:i+4]) == "null" {
			return i + 4
		}
	default:
		return numberEnd(b, i)
	}
	return ^i
}

func (p *parser) object(b []byte, i, depth int, n *node) int {
	if depth == 0 {
		p.tooDeep = true
		return ^i
	}
	if i = p.space(b, i+1); at(b, i) == '}' {
		return i + 1
	}
	// This loop expects compact JSON and plain strings, and calls out only for what is not.
	var guesses []guess
	if n != nil {
		guesses = n.guesses
	}
	for member := 0; ; member++ {
		if skims && member < len(guesses) {
			if member, i = skim(b, i, guesses, member, p.pass); member == skimmedAll {
				return i
			}
		}
		var child *node
		if member < len(guesses) && guesses[member].fits(b, i) {
			child, i = guesses[member].child, i+guesses[member].size
		} else {
			start := i
			if child, i = p.member(b, i, n); i < 0 {
				return i
			}
			if member < len(guesses) && (b[start] == '"' || b[start] == ' ' && b[start+1] == '"') && b[i-2] == '"' { // so no line break
				guesses[member].learn(b[start:i], child)
			}
		}
		c := at(b, i)
		if c <= ' ' {
			i = p.space(b, i)
			c = at(b, i)
		}

		start := i
		if child != nil && child.pass == p.pass {
			child.forget() // A repeated name replaces all of the earlier value.
		}
		if c == '"' {
			if i = plainEnd(b, i+1); at(b, i) == '"' {
				i++
			} else {
				i, _ = stringEnd(b, i)
			}
		} else if isDigit(c) {
			i = numberEnd(b, i)
		} else {
			i = p.value(b, i, depth-1, child)
		}
		if i < 0 {
			return i
		}
		if child != nil {
			child.pass, child.start, child.end = p.pass, start, i
		}

		if at(b, i) != ',' {
			if i = p.space(b, i); at(b, i) == '}' {
				return i + 1
			} else if at(b, i) != ',' {
				return ^i
			}
		}
		i++
	}
}

// member reads a member's name and its colon, and returns the child of n that has the name, if any.
func (p *parser) member(b []byte, i int, n *node) (child *node, end int) {
	if at(b, i) != '"' {
		if i = p.space(b, i); at(b, i) != '"' {
			return nil, ^i
		}
	}
	start, escaped := i+1, false
	if i = plainEnd(b, start); at(b, i) == '"' {
		i++
	} else if i, escaped = stringEnd(b, i); i < 0 {
		return nil, i
	}
	if n != nil && n.table != nil {
		name := b[start : i-1]
		switch child = n.table[slot(b[start:], len(name))]; {
		case escaped:
			p.name = appendUnescaped(p.name[:0], name)
			child = n.byName[string(p.name)]
		case child == n:
			child = n.byName[string(name)]
		case child != nil && child.name != string(name):
			child = nil
		}
	}
	if at(b, i) != ':' {
		if i = p.space(b, i); at(b, i) != ':' {
			return nil, ^i
		}
	}
	return child, i + 1
}

func (p *parser) array(b []byte, i, depth int, n *node) int {
	if depth == 0 {
		p.tooDeep = true
		return ^i
	}
	if i = p.space(b, i+1); at(b, i) == ']' {
		return i + 1
	}
	for index := 0; ; index++ {
		if child := n.element(index); child != nil {
			i = p.capture(b, i, depth-1, child)
		} else {
			i = p.value(b, i, depth-1, nil)
		}
		if i < 0 {
			return i
		}
		switch i = p.space(b, i); at(b, i) {
		case ',':
			i = p.space(b, i+1)
		case ']':
			return i + 1
		default:
			return ^i
		}
	}
}

func (p *parser) capture(b []byte, i, depth int, n *node) int {
	if n.pass == p.pass {
		n.forget() // A repeated name replaces all of the earlier value.
	}
	end := p.value(b, i, depth, n)
	n.pass, n.start, n.end = p.pass, i, end
	return end
}

// plainEnd skips ordinary ASCII eight bytes at a time. It stops at a quote, a
// backslash, a control or non-ASCII byte, or within eight bytes of the end.
func plainEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		if m := notPlain(binary.LittleEndian.Uint64(b[i : i+8])); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// notPlain marks the first of eight bytes at which plainEnd stops. Flipping bit 1 moves the quote
// next to the control bytes. A borrow can mark a byte wrongly, but only after one that is marked rightly.
func notPlain(w uint64) uint64 {
	const ones = 0x0101010101010101
	return (((w ^ ones*2) - ones*0x21) | ((w ^ ones*'\\') - ones) | w) & (ones * 0x80)
}

// stringEnd reads from inside a string to beyond its closing quote.
func stringEnd(b []byte, i int) (end int, escaped bool) {
	for {
		if i = plainEnd(b, i); i+8 > len(b) && len(b) >= 8 { // as most records end: the zeros beyond the end are marked too
			i += bits.TrailingZeros64(notPlain(binary.LittleEndian.Uint64(b[len(b)-8:])>>(8*uint(i+8-len(b))))) >> 3
		}
		switch c := at(b, i); {
		case c == '"':
			return i + 1, escaped
		case c == '\\':
			escaped = true
			switch at(b, i+1) {
			case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
				i += 2
			case 'u':
				if hex4(b, i+2) < 0 {
					return ^i, escaped
				}
				i += 6
			default:
				return ^i, escaped
			}
		case c < ' ':
			return ^i, escaped
		case c < utf8.RuneSelf:
			i++
		default:
			for at(b, i) >= utf8.RuneSelf {
				_, size := utf8.DecodeRune(b[i:])
				if size == 1 {
					return ^i, escaped
				}
				i += size
			}
		}
	}
}

// hex4 returns the value of the four hexadecimal digits at i, or -1.
func hex4(b []byte, i int) rune {
	var r rune
	for j := i; j < i+4; j++ {
		switch c := at(b, j); {
		case isDigit(c):
			r = r<<4 | rune(c-'0')
		case (c|0x20)-'a' < 6:
			r = r<<4 | rune((c|0x20)-'a'+10)
		default:
			return -1
		}
	}
	return r
}

func numberEnd(b []byte, i int) int {
	if at(b, i) == '-' {
		i++
	}
	switch c := at(b, i); {
	case c == '0':
		i++
	case isDigit(c):
		i = digitsEnd(b, i+1)
	default:
		return ^i
	}
	if at(b, i) == '.' {
		if i++; !isDigit(at(b, i)) {
			return ^i
		}
		i = digitsEnd(b, i+1)
	}
	if at(b, i)|0x20 == 'e' {
		if i++; at(b, i) == '+' || at(b, i) == '-' {
			i++
		}
		if !isDigit(at(b, i)) {
			return ^i
		}
		i = digitsEnd(b, i+1)
	}
	return i
}

func digitsEnd(b []byte, i int) int {
	const ones = 0x0101010101010101
	if uint(i)+8 <= uint(len(b)) { // the length of a number is hard to predict, so this has no branch for each digit
		w := binary.LittleEndian.Uint64(b[i:i+8]) ^ ones*'0'
		if m := ((w + ones*(0x80-10)) | w) & (ones * 0x80); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	for uint(i) < uint(len(b)) && isDigit(b[i]) {
		i++
	}
	return i
}
