package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/versioned"
	"github.com/millrace/millrace/objstore"
)

var (
	errNoTable = errors.New("there is no such table")
	// errUnreadable is said of a manifest, or a list of them, that the store has given whole.
	errUnreadable = errors.New("is damaged")
	// errConflict means that the table has changed. The commit may be among those changes.
	errConflict = errors.New("the table has changed meanwhile")
)

// catalog keeps the pointer to one table's metadata. After any error of create or
// commit, the write may have landed, or may still land.
type catalog interface {
	// load returns the head, or errNoTable. It writes nothing.
	load(ctx context.Context) (*metadata, error)
	// create makes the table, or returns errConflict.
	create(ctx context.Context, location string, schema *iceberg.Schema, spec partitionSpec, properties map[string]string) error
	// commit applies a change if the table, its branches and its schema are still those of base.
	commit(ctx context.Context, base *metadata, c change) (*metadata, error)
	// publish finishes what a commit that was cut short left undone for readers.
	publish(ctx context.Context, head *metadata) error
	// drop forgets the table, and deletes none of its data.
	drop(ctx context.Context) error
}

// Where says in which catalog a target's table is. The zero value is none.
type Where struct {
	Catalog   string `json:"catalog,omitempty"`
	Name      string `json:"name,omitempty"`
	Warehouse string `json:"warehouse,omitempty"`
}

// What a table adds to Millrace's folder of a target.
const (
	ownDir   = commit.Dir + "table/"
	whereKey = ownDir + "where"
	// version is that of the objects in ownDir.
	version = 1
)

type storedWhere struct {
	V int `json:"v"`
	Where
}

// mark notes in a target that it is a table, for the commands that have no spec.
func (t *Table) mark(ctx context.Context) error {
	return t.store.Create(ctx, whereKey, marshal(storedWhere{version, t.where}))
}

// Find opens the table of a target, or returns nil if that holds plain files.
func Find(ctx context.Context, store objstore.Store, url string, access Access) (*Table, error) {
	var stored storedWhere
	if err := read(ctx, store, whereKey, &stored, &stored.V); errors.Is(err, objstore.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return Open(store, url, stored.Where, access)
}

func read[T storedWhere | rewrite](ctx context.Context, store objstore.Store, key string, into *T, v *int) error {
	data, err := objstore.ReadAll(ctx, store, key)
	if err != nil {
		return err
	}
	if err := versioned.Unmarshal(data, into, v, version); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func listKeys(ctx context.Context, store objstore.Store, prefix string) (keys []string, err error) {
	for info, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, info.Key)
	}
	return keys, nil
}
