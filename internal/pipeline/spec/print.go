package spec

import (
	"bytes"
	"slices"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// YAML returns a stored spec as a file from which this pipeline, or a new one, gets
// the same settings. It leaves out those at their defaults, so that these still
// follow the others when the file is edited.
func (s Spec) YAML() ([]byte, error) {
	today, err := s.normalized(adoption{}, s.Requires)
	if err != nil {
		today = s
	}
	forStored, forNew := s.minimal(adoption{settled: true}), today.minimal(adoption{})
	flags, root := s.Flags(), &yaml.Node{Kind: yaml.MappingNode}
	text := func(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value} }
	for _, one := range settings {
		if !one.isSet(&forStored) && !one.isSet(&forNew) {
			continue
		}
		value := flags.Lookup(one.name).Value
		node := text(spell(value))
		if list, ok := value.(pflag.SliceValue); ok {
			node = &yaml.Node{Kind: yaml.SequenceNode}
			for _, item := range list.GetSlice() {
				node.Content = append(node.Content, text(item))
			}
		} else if slices.Contains([]string{"bool", "int", "percent", "size"}, value.Type()) {
			node.Tag = ""
		}
		root.Content = append(root.Content, text(one.name), node)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return out.Bytes(), err
}
