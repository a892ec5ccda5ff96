package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/partition"
)

// MaxAuditKeys is the number of keys that an audit counts at once to find the hottest.
const MaxAuditKeys = 100_000

const (
	reportedKeys   = 10
	reportedStrays = 5
)

// An Audit judges a stream's records as the guard would, in bounded memory, before anyone trusts
// the stream with --skip-shuffle.
type Audit struct {
	scheme   partition.Scheme
	program  *program.Program
	evidence *Evidence
	hot      hotKeys
	groups   []uint64 // records by their key's group
	report   Report
}

// A Report is what an audit found.
type Report struct {
	Records    uint64  `json:"records"`
	Aligned    uint64  `json:"aligned"`
	Misaligned uint64  `json:"misaligned"`
	Share      float64 `json:"misaligned_percent"` // of the records that have a key
	// Unkeyed records have no usable key, and would be dead letters.
	Unkeyed       uint64   `json:"unkeyed"`
	UnkeyedReason string   `json:"unkeyed_reason,omitempty"` // that of the first
	Cause         string   `json:"cause,omitempty"`
	Strays        []string `json:"strays,omitempty"` // the first few

	Groups       int     `json:"groups"`
	GroupsUsed   int     `json:"groups_used"`
	BusiestGroup int     `json:"busiest_group"`
	Skew         float64 `json:"skew"` // the busiest group's records over the mean's

	HotKeys []HotKey `json:"hottest_keys"`
	// Undercount is the most by which a hot key's count is too low. It is 0 unless the stream has
	// more than MaxAuditKeys keys.
	Undercount uint64 `json:"undercount"`
}

// A HotKey is one of the most frequent keys.
type HotKey struct {
	Key     string `json:"key"`
	Group   int    `json:"group"`
	Records uint64 `json:"records"`
}

// NewAudit returns an audit of the key field under a scheme.
func NewAudit(key string, scheme partition.Scheme) (*Audit, error) {
	if key == "" {
		return nil, errors.New("the key field's name is empty")
	}
	p, err := program.Compile(program.Config{Key: key, Scheme: scheme})
	if err != nil {
		return nil, err
	}
	return &Audit{
		scheme: scheme, program: p, evidence: NewEvidence(scheme),
		hot: hotKeys{counts: map[string]*HotKey{}}, groups: make([]uint64, scheme.Groups),
	}, nil
}

// Add judges the records of a message.
func (a *Audit) Add(m *record.Message) {
	arrived := keying.SubjectGroup(m.Subject, a.scheme.Groups)
	for r := range a.program.Records(m) {
		if r.Skipped != 0 {
			continue
		}
		a.report.Records++
		key, group, err := a.program.Key(r)
		if err != nil {
			if a.report.Unkeyed++; a.report.Unkeyed == 1 {
				a.report.UnkeyedReason = err.Error()
			}
			continue
		}
		a.groups[group]++
		a.hot.add(key, group)
		if group == arrived {
			a.report.Aligned++
			continue
		}
		stray := Stray{Key: string(key), Belongs: group, Arrived: arrived, Subject: m.Subject, Seq: m.Seq}
		a.evidence.Add(stray)
		if a.report.Misaligned++; len(a.report.Strays) < reportedStrays {
			a.report.Strays = append(a.report.Strays, fmt.Sprintf("sequence %d: %s", m.Seq, stray.describe(nil)))
		}
	}
}

// Report sums up the records so far.
func (a *Audit) Report() Report {
	r := a.report
	r.Groups, r.HotKeys, r.Undercount = a.scheme.Groups, a.hot.top(reportedKeys), a.hot.rounds
	if r.Misaligned > 0 {
		r.Cause = a.evidence.Diagnose().String()
	}
	for group, n := range a.groups {
		if n > 0 {
			r.GroupsUsed++
		}
		if n > a.groups[r.BusiestGroup] {
			r.BusiestGroup = group
		}
	}
	if keyed := float64(r.Aligned + r.Misaligned); keyed > 0 {
		r.Share = 100 * float64(r.Misaligned) / keyed
		r.Skew = float64(a.groups[r.BusiestGroup]) * float64(r.Groups) / keyed
	}
	return r
}

// Passed reports that no record strayed. A stream in which no record has the key does not pass:
// the field is most likely misspelt, and nothing was checked.
func (r Report) Passed() bool { return r.Misaligned == 0 && (r.Aligned > 0 || r.Records == 0) }

// Print writes the report for a person.
func (r Report) Print(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "Records:     %d\nAligned:     %d\nMisaligned:  %d (%.4g%%)\n", r.Records, r.Aligned, r.Misaligned, r.Share)
	for _, s := range r.Strays {
		fmt.Fprintf(&b, "  %s\n", s)
	}
	if r.Cause != "" {
		fmt.Fprintf(&b, "Cause:       %s\n", r.Cause)
	}
	if r.Unkeyed > 0 {
		fmt.Fprintf(&b, "No key:      %d (the first: %s)\n", r.Unkeyed, r.UnkeyedReason)
	}
	if r.GroupsUsed > 0 {
		fmt.Fprintf(&b, "Skew:        group %d has %.1f times the mean; %d of %d groups have records\n", r.BusiestGroup, r.Skew, r.GroupsUsed, r.Groups)
	}
	if len(r.HotKeys) > 0 {
		b.WriteString("Hottest keys:\n")
	}
	for _, k := range r.HotKeys {
		fmt.Fprintf(&b, "  %10d  %q (group %d)\n", k.Records, k.Key, k.Group)
	}
	if r.Undercount > 0 {
		fmt.Fprintf(&b, "  (each count may be up to %d too low)\n", r.Undercount)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// hotKeys is a Misra-Gries summary: when it is full, a new key takes one off every count.
type hotKeys struct {
	counts map[string]*HotKey
	rounds uint64
}

func (h *hotKeys) add(key []byte, group int) {
	if k := h.counts[string(key)]; k != nil {
		k.Records++
		return
	}
	if len(h.counts) < MaxAuditKeys {
		k := &HotKey{Key: string(key), Group: group, Records: 1}
		h.counts[k.Key] = k
		return
	}
	h.rounds++
	for key, k := range h.counts {
		if k.Records--; k.Records == 0 {
			delete(h.counts, key)
		}
	}
}

func (h *hotKeys) top(n int) []HotKey {
	keys := make([]HotKey, 0, len(h.counts))
	for _, k := range h.counts {
		keys = append(keys, *k)
	}
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.Records, a.Records), cmp.Compare(a.Key, b.Key)) })
	return slices.Clone(keys[:min(n, len(keys))])
}
