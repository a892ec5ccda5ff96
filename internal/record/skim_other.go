//go:build !amd64 || purego

package record

const skims = false

func skim(_ []byte, i int, _ []guess, member int, _ uint64) (left, from int) { return member, i }
