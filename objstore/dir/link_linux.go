package dir

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/objstore"
)

// linkRun links copies that all come from one folder. It returns those that
// are left at the first that is not plain, for link to judge.
func linkRun(root *os.Root, copies []objstore.Copy) (left []objstore.Copy) {
	from, err := root.OpenFile(path.Dir(copies[0].From[0].Key), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return copies
	}
	defer from.Close()
	var to *os.File
	defer func() { _ = to.Close() }()
	for i, c := range copies {
		var source unix.Stat_t
		name := path.Base(c.From[0].Key)
		if unix.Fstatat(int(from.Fd()), name, &source, unix.AT_SYMLINK_NOFOLLOW) != nil ||
			source.Mode&unix.S_IFMT != unix.S_IFREG || source.Size != c.From[0].Size {
			return copies[i:]
		}
		if i == 0 || !sameFolder(c.To, copies[i-1].To) {
			_ = to.Close()
			err = inFolder(root, c.To, func() (err error) {
				to, err = root.OpenFile(path.Dir(c.To), os.O_RDONLY|unix.O_DIRECTORY, 0)
				return err
			})
		}
		if err != nil || unix.Linkat(int(from.Fd()), name, int(to.Fd()), path.Base(c.To), 0) != nil {
			return copies[i:]
		}
	}
	return nil
}
