package dir

import (
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// descriptors is the only way for a process without privileges to link an unnamed file.
const descriptors = "/proc/self/fd/"

// openUnnamed makes a file that has no name, so that a crash leaves nothing of it.
func openUnnamed(root *os.Root, folder string) (*os.File, error) {
	parent, err := root.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return unnamedIn(parent)
}

func unnamedIn(parent *os.File) (*os.File, error) {
	if unix.Access(descriptors, unix.X_OK) != nil {
		return nil, unix.ENOTSUP
	}
	fd, err := unix.Openat(int(parent.Fd()), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), parent.Name()), nil
}

// linkUnnamed names such a file key, or fails with fs.ErrExist.
func linkUnnamed(root *os.Root, file *os.File, key string) error {
	parent, err := root.OpenFile(path.Dir(key), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer parent.Close()
	return linkIn(parent, file, path.Base(key))
}

func linkIn(parent, file *os.File, name string) error {
	from := descriptors + strconv.Itoa(int(file.Fd()))
	return os.NewSyscallError("link", unix.Linkat(unix.AT_FDCWD, from, int(parent.Fd()), name, unix.AT_SYMLINK_FOLLOW))
}
