package spec

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
)

// Lake is what becomes of the files once they are committed.
type Lake struct {
	Table             string        `json:"table,omitempty" help:"iceberg: make the target an Apache Iceberg table"`
	Catalog           string        `json:"catalog,omitempty" needs:"table" value:"URL" help:"URL of the table's REST catalog (default: the table stands alone)"`
	TableName         string        `json:"table-name,omitempty" needs:"catalog" value:"NS.NAME" help:"the table's NS.NAME in the catalog"`
	Warehouse         string        `json:"warehouse,omitempty" needs:"catalog" help:"the warehouse to ask the catalog for"`
	SnapshotRetention time.Duration `json:"snapshot-retention,omitempty" change:"tunable" needs:"table" help:"how long a table's old snapshots, and the files that only they need, are kept (default 24h)"`
	Retain            time.Duration `json:"retain,omitempty" change:"tunable" needs:"window" help:"remove data whose window ended longer ago than this (default: never)"`
}

// HasTable reports whether the target is a table.
func (s *Spec) HasTable() bool { return s.Table != "" }

// normalizeTable comes before the format is settled.
func (s *Spec) normalizeTable() error {
	if s.Retain > 0 && s.Batch {
		return errors.New("--retain removes data as time passes, which a run that ends cannot do: add --follow, or use create")
	}
	if !s.HasTable() {
		return nil
	}
	s.Format, s.Suffix = cmp.Or(s.Format, format.Parquet), cmp.Or(s.Suffix, naming.TableSuffix)
	s.SnapshotRetention, s.Catalog = cmp.Or(s.SnapshotRetention, 24*time.Hour), strings.TrimSuffix(s.Catalog, "/")
	switch err := choose("table", &s.Table, "iceberg"); {
	case err != nil:
		return err
	case !strings.EqualFold(strings.TrimSpace(s.Format), format.Parquet):
		return errors.New("a table's files are Parquet: drop --format")
	case s.External:
		return errors.New("a table needs files with Millrace's own field IDs, which --external writers do not make: drop one of them")
	case !strings.HasSuffix(s.Suffix, naming.TableSuffix):
		return fmt.Errorf("Millrace knows its own files in a table by the ending %s: drop --suffix", naming.TableSuffix) //nolint:staticcheck // a name
	case strings.Contains(s.Prefix+s.ShardTemplate, "/"):
		return errors.New("a table's folders are its partitions: leave / out of --prefix and --shard-template")
	case s.DestinationTimezone != "":
		return errors.New("a table's partitions by time are in UTC: drop --destination-timezone")
	}
	s.Require(Parquet2)
	return cmp.Or(s.checkCatalog(), s.CheckPartitionColumns(s.Columns))
}

// checkCatalog never quotes the URL, which may hold a password.
func (s *Spec) checkCatalog() error {
	u, err := url.Parse(s.Catalog)
	switch {
	case s.Catalog == "":
		return nil
	case strings.ContainsAny(s.Catalog, "@?#"):
		return errors.New("--catalog takes no credentials and no query: use MILLRACE_CATALOG_TOKEN or MILLRACE_CATALOG_CREDENTIAL, and --warehouse")
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("--catalog is not a URL such as https://catalog.example:8181")
	case !regexp.MustCompile(`^[^./\x00-\x1f]+(\.[^./\x00-\x1f]+)+$`).MatchString(s.TableName):
		return errors.New("--catalog needs --table-name NAMESPACE.NAME, such as sales.orders")
	}
	return nil
}

// CheckTablePaths refuses names at which readers of a table cut a path short: they take it
// for a URL, and undo no escape. It is for new settings, so that a stored pipeline goes on.
func (s *Spec) CheckTablePaths() error {
	folders := regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(s.Destination, "") // values are escaped
	for _, setting := range [][2]string{{"to", s.To}, {"destination", folders}, {"prefix", s.Prefix}, {"shard-template", s.ShardTemplate}, {"suffix", s.Suffix}} {
		if i := strings.IndexAny(setting[1], "#?\t\r\n"); i >= 0 && s.HasTable() {
			return Errorf("readers of a table cannot open a path with %q in it, as in %q: choose another --%s", setting[1][i], setting[1], setting[0])
		}
	}
	return nil
}

// Transforms returns the partition spec that --destination gives a table.
func (s *Spec) Transforms() ([]naming.Transform, error) {
	folders, err := s.Folders()
	if err != nil {
		return nil, err
	}
	transforms, err := folders.Transforms(cmp.Or(s.ForFiles().Time, "message:time"))
	if err != nil {
		return nil, fmt.Errorf("--destination %q is no partition spec of a table: %w", s.Destination, err)
	}
	return transforms, nil
}

// CheckPartitionColumns refuses columns, if there are any, that lack one which a table is partitioned by.
func (s *Spec) CheckPartitionColumns(list string) error {
	_, missing, err := s.completeColumns(list)
	if err != nil || list == "" || len(missing) == 0 {
		return err
	}
	return fmt.Errorf("a table is partitioned by its columns, and --destination uses what they lack: list %s in --columns", Quote(format.JoinColumns(missing)))
}

// WithPartitionColumns gives inferred columns those that a table is partitioned by.
func (s *Spec) WithPartitionColumns(inferred string) string {
	if !s.HasTable() || inferred == "" {
		return inferred
	}
	if columns, missing, err := s.completeColumns(inferred); err == nil && len(missing) > 0 {
		return format.JoinColumns(columns)
	}
	return inferred
}

// completeColumns adds the columns that the partitions need, or gives them a type that will do.
func (s *Spec) completeColumns(list string) (columns, missing []format.Column, err error) {
	transforms, err := s.Transforms()
	if err == nil {
		columns, err = format.ParseColumns(list)
	}
	for _, t := range transforms {
		byTime := t.Name != naming.Identity
		if slices.ContainsFunc(columns, func(c format.Column) bool { return c.Partitions(t.Path, byTime) }) {
			continue
		}
		c := format.Column{Name: regexp.MustCompile(`[.:]`).ReplaceAllString(t.Path, "_"), Type: format.String}
		if byTime {
			c.Type = format.Timestamp
		}
		i := slices.IndexFunc(columns, func(c format.Column) bool { return c.Path() == t.Path })
		if i >= 0 {
			c.Name = columns[i].Name
		} else {
			for slices.ContainsFunc(columns, func(other format.Column) bool { return strings.EqualFold(other.Name, c.Name) }) {
				c.Name += "_"
			}
			i, columns = len(columns), append(columns, c)
		}
		if c.Name != t.Path {
			c.Field = t.Path
		}
		columns[i], missing = c, append(missing, c)
	}
	return columns, missing, err
}
