//go:build !linux

package dir

import (
	"os"

	"github.com/millrace/millrace/objstore"
)

// linkRun leaves every copy to link.
func linkRun(_ *os.Root, copies []objstore.Copy) (left []objstore.Copy) { return copies }
