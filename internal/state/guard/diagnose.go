package guard

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/partition"
)

// straySamples is the number of distinct misaligned keys kept to find their cause.
const straySamples = 64

// Evidence holds the latest distinct strays, to find the scheme that their publisher uses.
type Evidence struct {
	scheme  partition.Scheme
	samples []sample
	next    int // the sample to replace, once they are full
}

type sample struct {
	key   []byte
	n     int64 // the key, if isInt
	isInt bool
	token int // the number that ends the subject, even if the pipeline has no such group
}

// NewEvidence returns no evidence against the pipeline's scheme.
func NewEvidence(scheme partition.Scheme) *Evidence { return &Evidence{scheme: scheme} }

// Add takes note of a stray.
func (e *Evidence) Add(s Stray) {
	token := s.Arrived
	if token == NoGroup {
		token = keying.SubjectGroup(s.Subject, partition.MaxGroups)
	}
	if slices.ContainsFunc(e.samples, func(o sample) bool { return o.token == token && string(o.key) == s.Key }) {
		return
	}
	n, err := strconv.ParseInt(s.Key, 10, 64)
	added := sample{key: []byte(s.Key), n: n, isInt: err == nil, token: token}
	if len(e.samples) < straySamples {
		e.samples = append(e.samples, added)
		return
	}
	e.samples[e.next] = added
	e.next = (e.next + 1) % straySamples
}

func (s *sample) fits(scheme partition.Scheme) bool {
	switch {
	case s.token < 0 || s.token >= scheme.Groups:
		return false
	case scheme.KeyType == partition.String:
		return scheme.GroupOfBytes(s.key) == s.token
	case !s.isInt || scheme.KeyType == partition.Int32 && s.n != int64(int32(s.n)):
		return false
	default:
		return scheme.GroupOfInt(s.n) == s.token
	}
}

// A Diagnosis is the likely cause of some strays.
type Diagnosis struct {
	Scheme     partition.Scheme // the scheme that explains them, if Fits > 0
	Fits, Keys int              // how many of how many distinct strays it explains
	Sure       bool             // whether chance is an unlikely explanation of the fit
	Unnumbered bool             // no stray's subject ends in a number
	// Alike is another key type that fits as well: Flink hashes an int32 and an int64 alike,
	// unless they are negative.
	Alike partition.KeyType
}

func (d Diagnosis) String() string {
	switch {
	case d.Unnumbered:
		return "these subjects do not end in a key group, so their publisher does not partition"
	case d.Fits == 0:
		return "no other partitioner, number of groups or key type explains these keys: check which field the publisher partitions by"
	}
	text := "these keys fit " + d.Scheme.String()
	if d.Alike != "" {
		text += " or " + string(d.Alike)
	}
	if !d.Sure {
		return fmt.Sprintf("%s (%d of %d, too few to be sure: `millrace audit` reads more)", text, d.Fits, d.Keys)
	}
	return fmt.Sprintf("%s (%d of %d)", text, d.Fits, d.Keys)
}

// Diagnose tries every scheme on the strays.
//
// Among some 300,000 schemes a few fit any one key by chance. So each fitting key earns a scheme
// the bits that the fit would cost chance, each key that does not fit costs it some, and it must
// earn more than the bits that it takes to single it out from the pipeline's own.
func (e *Evidence) Diagnose() Diagnosis {
	const sureBits = 6
	d := Diagnosis{Keys: len(e.samples)}
	d.Unnumbered = d.Keys > 0 && !slices.ContainsFunc(e.samples, func(s sample) bool { return s.token >= 0 })
	best := 0.0
	for _, p := range []partition.Partitioner{partition.Flink, partition.NATS, partition.Kafka} {
		for _, k := range []partition.KeyType{partition.String, partition.Int64, partition.Int32} {
			for groups := 2; groups <= partition.MaxGroups; groups++ {
				scheme := partition.Scheme{Partitioner: p, KeyType: k, Groups: groups}
				fits := e.fitting(scheme)
				if fits == 0 {
					continue
				}
				earned := float64(fits)*math.Log2(float64(min(groups, max(e.scheme.Groups, 16)))) - 2*float64(d.Keys-fits)
				if score := earned - e.distance(scheme); score > best {
					best, d.Scheme, d.Fits, d.Sure = score, scheme, fits, score >= sureBits
				}
			}
		}
	}
	if alike := (partition.Scheme{Partitioner: partition.Flink, KeyType: partition.Int32, Groups: d.Scheme.Groups}); e.scheme.KeyType == partition.String &&
		d.Scheme.Partitioner == partition.Flink && d.Scheme.KeyType == partition.Int64 && e.fitting(alike) == d.Fits {
		d.Alike = partition.Int32
	}
	return d
}

// fitting counts the samples that a scheme explains, and gives up on one that begins hopelessly.
func (e *Evidence) fitting(scheme partition.Scheme) (fits int) {
	const patience = 8
	for i := range e.samples {
		if i == patience && fits == 0 {
			break
		}
		if e.samples[i].fits(scheme) {
			fits++
		}
	}
	return fits
}

// distance is about the bits that it takes to describe a scheme as a change to the pipeline's.
func (e *Evidence) distance(s partition.Scheme) (cost float64) {
	if s.Partitioner != e.scheme.Partitioner {
		cost += 2
	}
	if s.KeyType != e.scheme.KeyType {
		cost += 2.5
	}
	switch {
	case s.Groups == e.scheme.Groups:
	case bits.OnesCount(uint(s.Groups)) == 1:
		cost += 4.5
	default:
		cost += 2 + 2*math.Log2(float64(s.Groups))
	}
	return cost
}
