package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

const (
	// maxColumns is the most columns that a CSV or Parquet file has, besides the
	// one for extra fields.
	maxColumns = 1000
	// maxDecimalDigits is the greatest precision of a decimal column.
	maxDecimalDigits = 38
)

// ExtraColumn is the last column of every CSV and Parquet file: a JSON object
// of the record's fields that have no column.
const ExtraColumn = "_extra"

// Type is the type of a column.
type Type string

// The types of columns. Every column may hold null.
const (
	String    Type = "string"
	Int       Type = "int"
	Float     Type = "float"
	Bool      Type = "bool"
	Timestamp Type = "timestamp"
	Decimal   Type = "decimal"
	JSON      Type = "json"
)

// defaultScale is that of a decimal column which names none.
const defaultScale = 9

// Column is a field's name and the type that it is written as.
type Column struct {
	Name             string
	Type             Type
	Precision, Scale int // of a Decimal
}

// String spells c as ParseColumns reads it.
func (c Column) String() string {
	name := c.Name
	if name != strings.TrimSpace(name) || strings.ContainsAny(name, "\",:()\n\r") {
		name = string(record.AppendString(nil, name))
	}
	return name + ":" + c.typeName()
}

func (c Column) typeName() string {
	if c.Type == Decimal {
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	}
	return string(c.Type)
}

// ParseColumns reads "name:type,...". A name without a type is a string
// column; a name in double quotes is a JSON string. The result leaves out
// ExtraColumn, which every file has whether or not it is listed.
func ParseColumns(list string) ([]Column, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	if !utf8.ValidString(list) {
		return nil, errors.New("--columns is not valid UTF-8")
	}
	var columns []Column
	seen := map[string]string{}
	for _, item := range splitColumns(list) {
		c, err := parseColumn(strings.TrimSpace(item))
		if err != nil {
			return nil, fmt.Errorf("--columns: %q: %w", item, err)
		}
		if c.Name == ExtraColumn && c.Type == JSON {
			continue
		}
		// Spark, Athena and DuckDB ignore case in the names of columns.
		folded := strings.ToLower(c.Name)
		if folded == ExtraColumn {
			return nil, fmt.Errorf("--columns: %s is the JSON column for all other fields: leave it out", ExtraColumn)
		}
		if first, ok := seen[folded]; ok {
			return nil, fmt.Errorf("--columns: %q and %q are one column to a query engine: list only one", first, c.Name)
		}
		seen[folded] = c.Name
		columns = append(columns, c)
	}
	if len(columns) > maxColumns {
		return nil, fmt.Errorf("--columns: %d columns are more than the limit of %d", len(columns), maxColumns)
	}
	return columns, nil
}

// splitColumns cuts at the commas that are outside quotes and a decimal's parentheses.
func splitColumns(list string) []string {
	var items []string
	start, quoted, bracketed := 0, false, false
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '(':
			bracketed = strings.HasSuffix(strings.ToLower(strings.TrimSpace(list[start:i])), string(Decimal))
		case c == ')':
			bracketed = false
		case c == ',' && !bracketed:
			items = append(items, list[start:i])
			start = i + 1
		}
	}
	return append(items, list[start:])
}

func parseColumn(item string) (Column, error) {
	name, typeName := item, string(String)
	if i := strings.LastIndexByte(item, ':'); i >= 0 && !strings.HasSuffix(item, `"`) {
		name, typeName = strings.TrimSpace(item[:i]), strings.TrimSpace(item[i+1:])
	}
	if strings.HasPrefix(name, `"`) {
		if err := json.Unmarshal([]byte(name), &name); err != nil {
			return Column{}, fmt.Errorf("a quoted name must be a JSON string: %w", err)
		}
	}
	if name == "" {
		return Column{}, errors.New("a column needs a name: write name:type")
	}
	if _, err := record.NewScanner(name); err != nil {
		return Column{}, err
	}
	c, err := parseType(strings.ToLower(typeName))
	c.Name = name
	return c, err
}

var decimalType = regexp.MustCompile(`^decimal\s*\(\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?\)$`)

func parseType(name string) (Column, error) {
	switch name {
	case "string", "text", "varchar":
		return Column{Type: String}, nil
	case "int", "integer", "int64", "bigint", "long":
		return Column{Type: Int}, nil
	case "float", "float64", "double":
		return Column{Type: Float}, nil
	case "bool", "boolean":
		return Column{Type: Bool}, nil
	case "timestamp":
		return Column{Type: Timestamp}, nil
	case "json":
		return Column{Type: JSON}, nil
	case "decimal":
		return Column{Type: Decimal, Precision: maxDecimalDigits, Scale: defaultScale}, nil
	}
	m := decimalType.FindStringSubmatch(name)
	if m == nil {
		return Column{}, fmt.Errorf("unknown type %q: use string, int, float, bool, timestamp, decimal(P,S) or json", name)
	}
	precision, _ := strconv.Atoi(m[1])
	scale, _ := strconv.Atoi(m[2]) // 0 when it is left out
	if precision < 1 || precision > maxDecimalDigits || scale > precision {
		return Column{}, fmt.Errorf("a decimal has 1 to %d digits, and no more than that after the point", maxDecimalDigits)
	}
	return Column{Type: Decimal, Precision: precision, Scale: scale}, nil
}
