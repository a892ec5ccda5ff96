//go:build !linux

package dir

import (
	"errors"
	"os"
)

// Only Linux has files without a name; elsewhere an unfinished file has a hidden one.

func openUnnamed(*os.Root, string) (*os.File, error) { return nil, errors.ErrUnsupported }

func linkUnnamed(*os.Root, *os.File, string) error { return errors.ErrUnsupported }

func unnamedIn(*os.File) (*os.File, error) { return nil, errors.ErrUnsupported }

func linkIn(_, _ *os.File, _ string) error { return errors.ErrUnsupported }
