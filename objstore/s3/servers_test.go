//go:build integration

package s3_test

import (
	"path"
	"testing"

	"github.com/millrace/millrace/internal/testkit/miniotest"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/internal/testkit/weedtest"
	"github.com/millrace/millrace/objstore"
)

func accept(t *testing.T, server storetest.Endpoint) {
	config := server.Config()
	config.Region = ""
	storetest.Run(t, func(t *testing.T) objstore.Store {
		return storetest.Open(t, path.Base(t.Name()), config).LimitCopies(10 * mib)
	})
}

func TestAcceptanceOnMinIO(t *testing.T) {
	t.Parallel()
	server := miniotest.Start(t)
	accept(t, server.Endpoint)
	if open := server.OpenUploads(); len(open) > 0 {
		t.Errorf("uploads are left open: %q", open)
	}
}

func TestAcceptanceOnSeaweedFS(t *testing.T) {
	t.Parallel()
	accept(t, weedtest.Start(t).Endpoint)
}
