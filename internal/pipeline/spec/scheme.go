package spec

import "github.com/millrace/millrace/partition"

// Scheme returns how a normalized spec's keyed stage puts keys in groups.
func (s *Spec) Scheme() partition.Scheme {
	return partition.Scheme{Partitioner: partition.Partitioner(s.Partitioner), KeyType: partition.KeyType(s.KeyType), Groups: s.KeyGroups}
}
