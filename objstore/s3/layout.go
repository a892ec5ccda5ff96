package s3

import "github.com/millrace/millrace/objstore"

// copyPart is the most that one request copies into a part. Parts go in parallel,
// so smaller ones than S3 allows finish sooner.
const copyPart = 256 << 20

// span is a range of a source's bytes.
type span struct {
	objstore.Info
	offset, length int64
}

// part is a part of a joined object. The store copies one of a single span by
// itself; one of several is gathered in memory and uploaded.
type part []span

func (p part) size() (n int64) {
	for _, s := range p {
		n += s.length
	}
	return n
}

// layOut cuts the sources into at most maxParts parts, all but the last of at least
// minPart bytes. Small sources are gathered, and topped up from the next, so that
// only the seams of large ones pass through this process. Empty ones are left out.
func layOut(from []objstore.Info, copyLimit int64) []part {
	var total int64
	for _, source := range from {
		total += source.Size
	}
	least := max(minPart, total/maxParts+1)
	most := max(min(copyPart, copyLimit), 2*least)

	var parts []part
	var gathered part
	var held int64
	for _, source := range from {
		var offset int64
		if held > 0 && source.Size > 0 {
			offset = min(source.Size, least-held)
			gathered, held = append(gathered, span{source, 0, offset}), held+offset
			if held == least {
				parts, gathered, held = append(parts, gathered), nil, 0
			}
		}
		rest := source.Size - offset
		if 0 < rest && rest < least {
			gathered, held = part{{source, offset, rest}}, rest
			continue
		}
		// Even shares of more than most are each at least half of it.
		for shares := (rest + most - 1) / most; shares > 0; shares-- {
			length := (source.Size - offset) / shares
			parts = append(parts, part{{source, offset, length}})
			offset += length
		}
	}
	if held > 0 {
		parts = append(parts, gathered)
	}
	return parts
}
