package format

import (
	"fmt"
	"slices"
)

// Partitions reports whether a table can be partitioned by the column, as the value or as the time at a path.
func (c Column) Partitions(path string, byTime bool) bool {
	return c.Path() == path && (c.Type == Timestamp || !byTime && slices.Contains([]Type{String, Int, Bool, Date}, c.Type))
}

// Retyped says of the first column that next gives another type, at any depth, what
// changes. A table takes no such change, but for more digits in a decimal.
func Retyped(columns, next []Column) string {
	for _, c := range columns {
		i := slices.IndexFunc(next, func(n Column) bool { return n.Name == c.Name })
		if i < 0 {
			continue
		}
		if n := next[i]; n.Type != c.Type || n.Scale != c.Scale || n.Precision < c.Precision {
			return fmt.Sprintf("%s from %s to %s", c.Name, c.typeName(), n.typeName())
		}
		if below := Retyped(c.Fields, next[i].Fields); below != "" {
			return c.Name + "." + below
		}
	}
	return ""
}
