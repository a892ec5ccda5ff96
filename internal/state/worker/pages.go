package worker

import (
	"context"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/state/wire"
	"github.com/millrace/millrace/internal/streams"
)

// pageMark separates a worker's ID from the number of a further page of its report.
const pageMark = "-"

// announce puts a report in the worker's lease. One that is larger than a message
// goes in pages, each a report of some of the groups in a lease of its own.
func (m *member) announce(r wire.Report) {
	pages := paginate(r, m.p.Leases().MaxData())
	m.lease.Set(pages[0])
	select {
	case <-m.pages:
	default:
	}
	m.pages <- pages[1:]
}

func paginate(r wire.Report, room int) [][]byte {
	if value := r.Encode(); len(value) <= room || len(r.Groups) < 2 {
		return [][]byte{value}
	}
	half := len(r.Groups) / 2
	rest := wire.Report{Member: r.Member, Groups: r.Groups[half:]}
	r.Groups = r.Groups[:half]
	return append(paginate(r, room), paginate(rest, room)...)
}

// keepPages holds the leases of the further pages until ctx ends.
func (m *member) keepPages(ctx context.Context) error {
	var leases []*streams.Lease
	keep := func(n int) {
		for ; len(leases) > n; leases = leases[:len(leases)-1] {
			leases[len(leases)-1].Release()
		}
	}
	defer keep(0)
	for {
		select {
		case pages := <-m.pages:
			keep(len(pages))
			for i, value := range pages {
				if i < len(leases) {
					leases[i].Set(value)
					continue
				}
				lease, err := m.p.Leases().TryAcquire(ctx, wire.WorkerLease(m.p, m.self.ID+pageMark+strconv.Itoa(i+1)), value)
				if err != nil {
					return err
				}
				leases = append(leases, lease)
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func isPage(lease string) bool {
	return strings.Contains(lease[strings.LastIndexByte(lease, '.'):], pageMark)
}
