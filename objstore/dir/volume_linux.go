package dir

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// volume is a file system that one call can sync. That call fails if any write to the
// file system has failed since the volume was opened, whoever has been told of it.
type volume struct {
	folder *os.File
	device uint64
}

// openVolume returns the folder's volume, or nil where syncfs promises less than fsync:
// on a network or user-space file system, and before Linux 5.17, which hid some of its errors.
func openVolume(root *os.Root, name string) (*volume, error) {
	folder, err := root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	var (
		system unix.Utsname
		kind   unix.Statfs_t
		stat   syscall.Stat_t
	)
	if unix.Uname(&system) == nil && reportsSyncErrors(unix.ByteSliceToString(system.Release[:])) &&
		unix.Fstatfs(int(folder.Fd()), &kind) == nil && syscall.Fstat(int(folder.Fd()), &stat) == nil {
		switch uint32(kind.Type) {
		case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
			return &volume{folder, uint64(stat.Dev)}, nil //nolint:unconvert // its type depends on the processor
		}
	}
	return nil, folder.Close()
}

func reportsSyncErrors(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major > 5 || major == 5 && minor >= 17)
}

func (v *volume) sync() error {
	if err := unix.Syncfs(int(v.folder.Fd())); err != nil {
		return fmt.Errorf("sync the file system: %w", err)
	}
	// Without a journal, syncfs writes the last blocks after it has flushed the disk's cache. This flushes it again.
	return v.folder.Sync()
}

func (v *volume) holds(file fs.FileInfo) bool {
	stat, ok := file.Sys().(*syscall.Stat_t)
	return ok && uint64(stat.Dev) == v.device //nolint:unconvert // as above
}

func (v *volume) close() {
	if v != nil {
		_ = v.folder.Close()
	}
}
