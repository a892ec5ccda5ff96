package worker

import (
	"encoding/binary"

	"github.com/millrace/millrace/internal/state/varint"
	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// A commit has the later version once its group has a position among the replays.
const commitVersion, replayCommitVersion = 1, 2

// A mark is how far a group has come.
type mark struct {
	// position is the last sequence that is wholly applied, in the stream that
	// the worker reads, and the number of records applied of what comes next.
	position streams.Position
	source   uint64 // the last sequence of the source that is wholly applied
	// replays is the same as position, in the stage's log of replays.
	replays  streams.Position
	finished bool // the pipeline has ended, and the group will change no more
}

// A commit is one entry of a group's state log.
type commit struct {
	mark
	// The group's totals, this commit's included. A relay resumes by them.
	totalOutputs, totalDead uint64

	outputs   [][]byte
	deadCount uint64
	dead      []byte // an entry for the dead-letter log
	state     []byte // the engine's delta or snapshot; set only by decodeCommit
}

// appendHead appends all of the commit but the state, which follows it. The
// position is the entry's own.
func (c *commit) appendHead(dst []byte) []byte {
	var finished uint64
	if c.finished {
		finished = 1
	}
	if c.replays == (streams.Position{}) {
		dst = append(dst, commitVersion)
	} else {
		dst = binary.AppendUvarint(binary.AppendUvarint(append(dst, replayCommitVersion), c.replays.Seq), uint64(c.replays.Index))
	}
	for _, n := range []uint64{c.source, finished, c.totalOutputs, c.totalDead, uint64(len(c.outputs))} {
		dst = binary.AppendUvarint(dst, n)
	}
	for _, output := range c.outputs {
		dst = varint.AppendBytes(dst, output)
	}
	return varint.AppendBytes(binary.AppendUvarint(dst, c.deadCount), c.dead)
}

func decodeCommit(e streams.Entry) (c commit, err error) {
	r, err := wire.Open(e.Data, replayCommitVersion)
	if err != nil {
		return c, err
	}
	if e.Data[0] >= replayCommitVersion {
		c.replays = streams.Position{Seq: r.Uint(), Index: int(r.Uint())}
	}
	c.position, c.source, c.finished = e.Position, r.Uint(), r.Uint() == 1
	c.totalOutputs, c.totalDead = r.Uint(), r.Uint()
	for range r.Count() {
		c.outputs = append(c.outputs, r.Bytes())
	}
	c.deadCount, c.dead = r.Uint(), r.Bytes()
	c.state = r.Rest()
	if uint64(len(c.outputs)) > c.totalOutputs || c.deadCount > c.totalDead {
		r.Fail()
	}
	return c, wire.Err(&r)
}
