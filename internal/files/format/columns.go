package format

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/record"
)

const (
	// MaxColumns is the most columns that a CSV or Parquet file has, besides the
	// one for extra fields.
	MaxColumns = 1000
	// maxLeaves is the most values that a row has outside lists and maps, with
	// those inside each counted once.
	maxLeaves = 4000
	// maxDepth is how deep lists, maps and structs may be inside each other.
	maxDepth = 16
	// maxDecimalDigits is the greatest precision of a decimal column.
	maxDecimalDigits = 38
)

// ExtraColumn is the last column of every CSV and Parquet file: a JSON object
// of the record's fields that have no column.
const ExtraColumn = "_extra"

// Type is the type of a column.
type Type string

// The types of columns. Every column may hold null, and so may all below it but a map's keys.
const (
	String    Type = "string"
	Int       Type = "int"
	Float     Type = "float"
	Bool      Type = "bool"
	Timestamp Type = "timestamp"
	Date      Type = "date"
	Decimal   Type = "decimal"
	JSON      Type = "json"
	List      Type = "list"
	Map       Type = "map"
	Struct    Type = "struct"
)

// defaultScale is that of a decimal column which names none.
const defaultScale = 9

// Column is a field's name and the type that it is written as.
type Column struct {
	// ID is 0 outside a Schema.
	ID   int    `json:"id,omitempty"`
	Name string `json:"name"`
	// Field is what fills the column, if that is not Name: a path or, in a struct, a member.
	Field     string `json:"field,omitempty"`
	Type      Type   `json:"type"`
	Precision int    `json:"precision,omitempty"` // of a Decimal
	Scale     int    `json:"scale,omitempty"`
	// Fields are a Struct's fields, a List's "element", or a Map's "key" and "value".
	Fields []Column `json:"fields,omitempty"`
}

func listOf(element Column) Column {
	element.Name = "element"
	return Column{Type: List, Fields: []Column{element}}
}

func mapOf(value Column) Column {
	value.Name = "value"
	return Column{Type: Map, Fields: []Column{{Name: "key", Type: String}, value}}
}

// Path returns what fills the column.
func (c Column) Path() string { return cmp.Or(c.Field, c.Name) }

// String spells c as ParseColumns reads it.
func (c Column) String() string { return c.spell("") }

func (c Column) spell(special string) string {
	quote := func(name, special string) string {
		if name != strings.TrimSpace(name) || strings.ContainsAny(name, "\",:()\n\r"+special) {
			return string(appendName(nil, name))
		}
		return name
	}
	text := quote(c.Path(), special) + ":" + c.typeName()
	if c.Field != "" {
		text += " as " + quote(c.Name, "<> ")
	}
	return text
}

func (c Column) typeName() string {
	switch c.Type {
	case Decimal:
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	case List, Map:
		return fmt.Sprintf("%s<%s>", c.Type, c.Fields[len(c.Fields)-1].typeName())
	case Struct:
		fields := make([]string, len(c.Fields))
		for i, field := range c.Fields {
			fields[i] = field.spell("<>")
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	}
	return string(c.Type)
}

func countLeaves(columns []Column) (n int) {
	for _, c := range columns {
		n += max(1, countLeaves(c.Fields))
	}
	return n
}

// ParseColumns reads "path:type,...". A path without a type is a string column,
// "path:type as name" gives the column another name, and a path or a name in
// double quotes is a JSON string. The result leaves out ExtraColumn, which every
// file has whether or not it is listed.
func ParseColumns(list string) ([]Column, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	if !utf8.ValidString(list) {
		return nil, errors.New("--columns is not valid UTF-8")
	}
	columns, err := parseFields(list, 0)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--columns: %w", err)
	case len(columns) > MaxColumns:
		return nil, fmt.Errorf("--columns: %d columns are more than the limit of %d", len(columns), MaxColumns)
	case countLeaves(columns) > maxLeaves:
		return nil, fmt.Errorf("--columns: %d nested fields are more than the limit of %d", countLeaves(columns), maxLeaves)
	}
	return columns, nil
}

// parseFields reads the columns or, at a depth, a struct's fields.
func parseFields(list string, depth int) (columns []Column, err error) {
	seen := map[string]string{}
	for _, item := range splitAt(list, ',') {
		c, err := parseColumn(strings.TrimSpace(item), depth)
		if err == nil && depth == 0 {
			_, err = record.NewScanner(c.Path())
		}
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", item, err)
		}
		// Spark, Athena and DuckDB ignore case in the names of columns.
		folded := strings.ToLower(c.Name)
		switch first, twice := seen[folded]; {
		case depth == 0 && c.Name == ExtraColumn && c.Field == "" && c.Type == JSON:
			continue
		case depth == 0 && folded == ExtraColumn:
			return nil, fmt.Errorf("%s is the JSON column for all other fields: leave it out, or name it as in `%s:string as extra`", ExtraColumn, c.Name)
		case twice:
			return nil, fmt.Errorf("%q and %q are one column to a query engine: list only one, or name it as in `%s as other`", first, c.Name, c)
		}
		seen[folded], columns = c.Name, append(columns, c)
	}
	return columns, nil
}

// outside yields the positions in text that are outside quotes and a type's brackets.
func outside(text string) iter.Seq[int] {
	return func(yield func(int) bool) {
		word, depth, quoted := 0, 0, false // word is where a type could start
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case quoted && c == '\\':
				i++
			case c == '"':
				quoted = !quoted
			case quoted:
			case c == '(' || c == '<':
				if depth > 0 || word > 0 && opensType.MatchString(text[word:i+1]) {
					depth++
				}
				word = 0
			case depth > 0:
				if c == ')' || c == '>' {
					depth--
				}
			case !yield(i):
				return
			case c == ':':
				word = i + 1
			}
		}
	}
}

func splitAt(text string, separator byte) (items []string) {
	start := 0
	for i := range outside(text) {
		if text[i] == separator {
			items, start = append(items, text[start:i]), i+1
		}
	}
	return append(items, text[start:])
}

var (
	opensType   = regexp.MustCompile(`(?i)^\s*(decimal\s*\(|(list|array|map|struct)\s*<)$`)
	renamedType = regexp.MustCompile(`(?is)^(.*[^\s])\s+as\s+("(?:[^"\\]|\\.)*"|[^\s"<>]+)$`)
	nestedType  = regexp.MustCompile(`(?is)^(list|array|map|struct)\s*<(.*)>$`)
	decimalType = regexp.MustCompile(`(?i)^decimal\s*\(\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?\)$`)
)

func parseColumn(item string, depth int) (Column, error) {
	path, typeName, name := item, string(String), ""
	parts := splitAt(item, ':')
	if len(parts) == 1 && !strings.HasSuffix(item, `"`) { // A lone quote in a name, as in 5" pipe, opens nothing.
		parts = strings.Split(item, ":")
	}
	if last := len(parts) - 1; last > 0 {
		path, typeName = strings.TrimSpace(strings.Join(parts[:last], ":")), strings.TrimSpace(parts[last])
	}
	if m := renamedType.FindStringSubmatch(typeName); m != nil {
		typeName, name = m[1], m[2]
	} else {
		name = path
	}
	for _, text := range []*string{&path, &name} {
		if strings.HasPrefix(*text, `"`) {
			if err := json.Unmarshal([]byte(*text), text); err != nil {
				return Column{}, fmt.Errorf("a quoted name must be a JSON string: %w", err)
			}
		}
		if *text == "" {
			return Column{}, errors.New("a column needs a name: write name:type")
		}
	}
	c, err := parseType(typeName, depth)
	if c.Name = name; path != name {
		c.Field = path
	}
	return c, err
}

func parseType(name string, depth int) (Column, error) {
	switch strings.ToLower(name) {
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
	case "date":
		return Column{Type: Date}, nil
	case "json":
		return Column{Type: JSON}, nil
	case "decimal":
		return Column{Type: Decimal, Precision: maxDecimalDigits, Scale: defaultScale}, nil
	}
	if m := nestedType.FindStringSubmatch(name); m != nil {
		return parseNested(strings.ToLower(m[1]), strings.TrimSpace(m[2]), depth+1)
	}
	m := decimalType.FindStringSubmatch(name)
	if m == nil {
		return Column{}, fmt.Errorf("unknown type %.80q: use string, int, float, bool, timestamp, date, decimal(P,S), json, list<T>, map<T> or struct<name:T,...>", name)
	}
	precision, _ := strconv.Atoi(m[1])
	scale, _ := strconv.Atoi(m[2]) // 0 when it is left out
	if precision < 1 || precision > maxDecimalDigits || scale > precision {
		return Column{}, fmt.Errorf("a decimal has 1 to %d digits, and no more than that after the point", maxDecimalDigits)
	}
	return Column{Type: Decimal, Precision: precision, Scale: scale}, nil
}

func parseNested(kind, inside string, depth int) (Column, error) {
	if depth > maxDepth {
		return Column{}, fmt.Errorf("types are nested more than %d deep: use json there", maxDepth)
	}
	switch kind {
	case "struct":
		fields, err := parseFields(inside, depth)
		return Column{Type: Struct, Fields: fields}, err
	case "map":
		if key, value, ok := strings.Cut(inside, ","); ok && strings.EqualFold(strings.TrimSpace(key), "string") { // as Hive spells it
			inside = strings.TrimSpace(value)
		}
		value, err := parseType(inside, depth)
		return mapOf(value), err
	}
	element, err := parseType(inside, depth)
	return listOf(element), err
}
