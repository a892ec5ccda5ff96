//go:build !linux

package dir

import (
	"errors"
	"io/fs"
	"os"
)

// volume is a file system that one call can sync. Only Linux has such a call that reports errors.
type volume struct{ folder *os.File }

func openVolume(*os.Root, string) (*volume, error) { return nil, nil }

func (*volume) sync() error            { return errors.ErrUnsupported }
func (*volume) holds(fs.FileInfo) bool { return false }
func (*volume) close()                 {}
