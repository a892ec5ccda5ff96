package writer

import "context"

// messageOverhead makes tiny messages count for what they cost to read.
const messageOverhead = 32

// probeFunc is control.Pipeline.ProbeSource.
type probeFunc func(ctx context.Context, from uint64) (seq uint64, size int, err error)

// sizer finds where a bundle is full without reading it. It probes one message
// and lets that stand for a stretch of sequences, which doubles each time. So
// its answer depends on the source's content alone, however often and however
// early it is asked.
type sizer struct {
	want    uint64 // bytes
	through uint64 // the last sequence that the estimate covers
	bytes   uint64

	// What the probes found. They pass over more sequences than one each where
	// the stream holds other subjects too.
	probes, probed, passed uint64
}

// full returns the sequence at which the bundle is full, if that is no later than last.
func (s *sizer) full(ctx context.Context, probe probeFunc, last uint64) (end uint64, ok bool, err error) {
	for s.bytes < s.want && s.through < last {
		seq, length, err := probe(ctx, s.through+1)
		if err != nil || seq == 0 || seq > last {
			return 0, false, err
		}
		size := uint64(length) + messageOverhead
		s.probes, s.probed, s.passed = s.probes+1, s.probed+size, s.passed+seq-s.through
		// One small message, such as the marker between two inputs, must not
		// stand for a long stretch of large ones.
		size = max(size, s.probed/s.probes)
		messages := min(1<<min(s.probes-1, 32), (s.want-s.bytes+size-1)/size)
		s.bytes += messages * size
		s.through = seq + (messages-1)*s.passed/s.probes
	}
	return s.through, s.bytes >= s.want && s.through <= last, nil
}
