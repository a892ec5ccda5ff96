package shuffle

import (
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/watermark"
	"github.com/millrace/millrace/internal/state/wire"
)

const (
	// leastCombined is the size at which a lane's records are folded. They wait for that, so that
	// one group's table is in the cache for many of them, and so that a trickle is sent as it is.
	leastCombined = 16 << 10
	// restRounds is how many rounds go without combining, after one in which few keys came twice.
	restRounds = 16
)

// combining decides whether the router folds each key's records before they are written.
type combining struct {
	// least is the size of a lane from which it does, or 0 if some worker might not read the result.
	least int
	rest  int
	// Of the round that is being cut.
	records, keys int
}

// fold moves a lane's records into its combiner, if they are enough.
func (r *router) fold(l *lane) error {
	if r.combining.least == 0 || r.combining.rest > 0 || len(l.pack.Bytes()) < r.combining.least {
		return nil
	}
	if l.combiner == nil {
		l.combiner = r.engine.NewCombiner()
	}
	r.size -= l.size()
	err := l.drain()
	r.size += l.size()
	return err
}

func (l *lane) size() int {
	if l.combiner == nil {
		return len(l.pack.Bytes())
	}
	return len(l.pack.Bytes()) + l.combiner.Size()
}

func (l *lane) drain() error {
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

// entry returns all that a lane has had in the round. The lane must then be resumed.
func (r *router) entry(l *lane) ([]byte, error) {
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
