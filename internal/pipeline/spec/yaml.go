package spec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/ingest/input"
	"github.com/millrace/millrace/internal/record"
)

// ReadYAML sets each of a spec's flags that the file names and that is not set
// already. A value is read exactly as it would be on the command line.
func ReadYAML(data []byte, flags *pflag.FlagSet) error {
	roots, err := parseYAML(data)
	if err != nil {
		return err
	} else if len(roots) > 1 {
		return fmt.Errorf("line %d: a second document; a file holds one pipeline, except for `millrace apply`", roots[1].Line)
	}
	return readFields(roots[0], flags)
}

// ReadAll returns the spec of each of a file's documents, as it is given.
func ReadAll(data []byte) ([]Spec, error) {
	roots, err := parseYAML(data)
	specs := make([]Spec, len(roots))
	for i, root := range roots {
		if err := readFields(root, specs[i].Flags()); err != nil {
			return nil, err
		} else if specs[i].Name == "" {
			return nil, fmt.Errorf("line %d: the pipeline has no name; add the field `name`", root.Line)
		}
	}
	return specs, err
}

func readFields(root *yaml.Node, flags *pflag.FlagSet) (err error) {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	seen := map[string]bool{}
	for i := 0; i < len(root.Content); i += 2 {
		key := root.Content[i]
		flag := flags.Lookup(key.Value)
		switch {
		case flag == nil:
			err = errors.New("unknown field")
			if nearest, ok := record.Nearest(key.Value, names); ok {
				err = fmt.Errorf("unknown field; the nearest is %s", nearest)
			}
		case seen[key.Value]:
			err = errors.New("the field is given twice")
		case !flag.Changed:
			err = setFromYAML(flag, root.Content[i+1])
		}
		if seen[key.Value] = true; err != nil {
			return fmt.Errorf("line %d: %s: %w", key.Line, key.Value, err)
		}
	}
	return nil
}

// pasted matches where text from a web page differs from YAML: a Markdown fence,
// and the start of a line up to its value, which may have no-break spaces.
var pasted = regexp.MustCompile(`(?m)^\x60{3}\w*$|^[ \x{a0}]*(-|[\w-]+:)?[ \x{a0}]*`)

// parseYAML returns the mapping of each document.
func parseYAML(data []byte) (roots []*yaml.Node, err error) {
	text, err := input.DecodeText(data)
	if err != nil {
		return nil, err
	}
	text = pasted.ReplaceAllFunc(text, func(start []byte) []byte {
		if bytes.HasPrefix(start, []byte("```")) {
			return nil
		}
		return bytes.ReplaceAll(start, []byte("\u00a0"), []byte(" "))
	})
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && len(roots) == 0:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, fmt.Errorf("%w; indent with spaces, and put values that hold { } %% # or a colon in quotes", err)
		case document.Content[0].Tag == "!!null":
		case document.Content[0].Kind != yaml.MappingNode:
			return nil, errors.New("want lines of the form `field: value`, with the flags' names as fields")
		default:
			roots = append(roots, document.Content[0])
		}
	}
}

func setFromYAML(flag *pflag.Flag, node *yaml.Node) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	items := []*yaml.Node{node}
	if list := lookup(flag.Name).list; list != "" && node.Kind == yaml.SequenceNode {
		items = node.Content
	} else if node.Tag == "!!null" {
		return nil
	}
	var values []string
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return errors.New("want a plain value; quote one that starts with { or [")
		}
		values = append(values, strings.TrimRight(item.Value, "\n"))
	}
	if flag.Changed = true; lookup(flag.Name).list == repeated {
		return flag.Value.(pflag.SliceValue).Replace(values)
	}
	value := strings.Join(values, ",")
	if flag.Value.Type() == "bool" {
		var on bool
		if node.Decode(&on) == nil { // yes, no, on and off too
			value = fmt.Sprint(on)
		}
	}
	return flag.Value.Set(value)
}
