package exchange

import (
	"bytes"
	"encoding/gob"
	"fmt"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/roster"
)

const reportVersion = 1

// A Report is the value of a worker's lease. It is in gob rather than JSON so
// that the greatest number of groups fits one message.
type Report struct {
	Member  roster.Member // without its groups
	Groups  []GroupReport
	Waiting string // why a group is held up, if one is
}

// A GroupReport describes a commit whose outbox has been relayed. It stays true
// whoever owns the group by the time it is read.
type GroupReport struct {
	Group    int
	Commit   uint64 // sequence in the state stream; of two reports the greater is the newer
	Input    uint64 // the sequence wholly applied, in the stream that workers read
	Source   uint64 // the same in the source
	Finished bool
	Keys     int
	Counts   engine.Counts
}

// Encode returns the report as a lease's value.
func (r *Report) Encode() ([]byte, error) {
	value := bytes.NewBuffer([]byte{reportVersion})
	err := gob.NewEncoder(value).Encode(r)
	return value.Bytes(), err
}

// DecodeReport reads a lease's value.
func DecodeReport(value []byte) (r Report, err error) {
	body, err := Open(value, reportVersion)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(body.Rest())).Decode(&r)
	}
	if err != nil {
		return Report{}, fmt.Errorf("reading a keyed worker's report: %w", err)
	}
	return r, nil
}
