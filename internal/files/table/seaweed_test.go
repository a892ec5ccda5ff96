//go:build integration

package table

import (
	"path"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/internal/testkit/weedtest"
)

func TestAcceptanceOnSeaweedFS(t *testing.T) {
	t.Parallel()
	server := weedtest.StartCatalog(t)
	accept(t, func(t *testing.T) *rig {
		name := strings.ToLower(path.Base(t.Name()))
		return newRig(t, storetest.Open(t, name, server.Config()), "s3://lake/"+name, Where{Catalog: server.Catalog, Name: "sales." + name, Warehouse: "s3://" + weedtest.Warehouse + "/"})
	})
}
