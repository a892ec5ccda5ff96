// Package bulk is how a store takes many small objects at once. It is apart from objstore, whose names are promised for good.
package bulk

import (
	"context"
	"io"
)

// Put is the arguments of one call of a store's Put.
type Put struct {
	Key  string
	Body io.Reader
	Size int64
}

// Store is a store for which many small objects cost less together than one by one.
type Store interface {
	// PutAll is Put for each of puts. After an error any of them may have landed.
	PutAll(ctx context.Context, puts []Put) error
}
