package shuffle

import (
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	// leastCombined is the size at which a bin's records are folded. They wait for that, so that
	// one group's table is in the cache for many of them, and so that a trickle is sent as it is.
	leastCombined = 16 << 10
	// restRounds is how many rounds go without combining, after one in which few keys came twice.
	restRounds = 16
)

// combining decides whether the router folds each key's records before they are written.
type combining struct {
	// least is the size of a bin from which it does, or 0 if some worker might not read the result.
	least int
	rest  int
	due   []*bin
	// Of the round that is being cut.
	records, keys int
}

// note takes a bin that has grown from a size for the next fold, once it holds enough.
func (c *combining) note(l *bin, before int) {
	if c.rest == 0 && before < c.least && len(l.pack.Bytes()) >= c.least {
		c.due = append(c.due, l)
	}
}

// fold moves the records of the bins that are due into their combiners.
func (r *router) fold() error {
	const recordBytes = 20 // about
	due := r.combining.due
	for _, l := range due {
		if r.size -= l.size(); l.combiner == nil {
			l.combiner = r.engine.NewCombiner()
		}
	}
	err := wire.InLanes(due, len(due)*r.combining.least/recordBytes, (*bin).drain)
	for _, l := range due {
		r.size += l.size()
	}
	r.combining.due = due[:0]
	return err
}

func (l *bin) size() int {
	if l.combiner == nil {
		return len(l.pack.Bytes())
	}
	return len(l.pack.Bytes()) + l.combiner.Size()
}

func (l *bin) drain() error {
	pack, err := wire.OpenPack(l.pack.Bytes())
	if err != nil {
		return err
	}
	var refusal error
	err = pack.Each(func(_ *record.Record, projected []byte) bool {
		refusal = l.combiner.Add(projected)
		return refusal == nil
	}, func(watermark.Time) bool { return true })
	if l.pack.Restart(pack.Follows); refusal != nil {
		return refusal
	}
	return err
}

// entry returns all that a bin has had in the round. The bin must then be resumed.
func (r *router) entry(l *bin) ([]byte, error) {
	c := l.combiner
	if c == nil || c.Records() == 0 {
		l.combiner = nil // its group has gone quiet
		return l.pack.Bytes(), nil
	}
	if err := l.drain(); err != nil {
		return nil, err
	}
	defer c.Reset()
	r.combining.records, r.combining.keys = r.combining.records+c.Records(), r.combining.keys+c.Keys()
	return wire.CombinedPack(l.position, c), nil
}

func (c *combining) endRound() {
	if c.rest = max(c.rest-1, 0); c.records > 0 && c.keys*3 > c.records*2 {
		c.rest = restRounds
	}
	c.records, c.keys = 0, 0
}
