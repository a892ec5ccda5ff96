package dir

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/objstore"
)

// linkRun links copies that all lead from one folder to one other. It returns
// those that are left at the first that is not plain, for link to judge.
func linkRun(root *os.Root, copies []objstore.Copy) (left []objstore.Copy) {
	from, err := root.OpenFile(path.Dir(copies[0].From[0].Key), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return copies
	}
	defer from.Close()
	to, err := root.OpenFile(path.Dir(copies[0].To), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return copies
	}
	defer to.Close()
	fromFD, toFD := int(from.Fd()), int(to.Fd())
	for i, c := range copies {
		var source unix.Stat_t
		name := path.Base(c.From[0].Key)
		plain := unix.Fstatat(fromFD, name, &source, unix.AT_SYMLINK_NOFOLLOW) == nil &&
			source.Mode&unix.S_IFMT == unix.S_IFREG && source.Size == c.From[0].Size
		if !plain || unix.Linkat(fromFD, name, toFD, path.Base(c.To), 0) != nil {
			return copies[i:]
		}
	}
	return nil
}
