//go:build unix

package target

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// openFor opens a regular file for reading if the user uid could. It is for systems on which a thread cannot take on
// another user's rights. For a user other than xtop's it goes by the modes of the file and of each directory above,
// and gives no credit for groups.
func openFor(uid int, path string) (*os.File, error) {
	resolved, err := filepath.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	var fd int
	switch {
	case err != nil:
		return nil, err
	case uid == os.Geteuid() || uid == 0:
		fd, err = openStep(unix.AT_FDCWD, resolved, unix.S_IFREG, func(*unix.Stat_t) bool { return true })
	default:
		fd, err = openByModes(uid, resolved)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// openByModes takes one step at a time, so that no directory can be swapped for a link after it was checked.
func openByModes(uid int, resolved string) (fd int, err error) {
	const read, search = 4, 1
	grants := func(right uint32) func(*unix.Stat_t) bool {
		return func(stat *unix.Stat_t) bool {
			mode := uint32(stat.Mode) //nolint:unconvert,nolintlint // it is narrower off Linux
			if int(stat.Uid) == uid {
				return mode>>6&right != 0
			}
			return mode>>3&mode&right != 0 // whether or not the user is in the group
		}
	}
	names := strings.Split(resolved, "/")
	names[0], fd = "/", unix.AT_FDCWD
	for i, name := range names {
		dir := fd
		if i < len(names)-1 {
			fd, err = openStep(dir, name, unix.S_IFDIR, grants(search))
		} else {
			fd, err = openStep(dir, name, unix.S_IFREG, grants(read))
		}
		if i > 0 {
			_ = unix.Close(dir)
		}
		if err != nil {
			break
		}
	}
	return fd, err
}

// openStep looks before it opens, since opening a device or a pipe has effects, and again after.
func openStep(dir int, name string, kind uint32, allowed func(*unix.Stat_t) bool) (int, error) {
	var stat unix.Stat_t
	judge := func(err error) error {
		switch {
		case err != nil:
			return err
		case uint32(stat.Mode)&unix.S_IFMT != kind: //nolint:unconvert,nolintlint // as above
			return errNotRegular
		case !allowed(&stat):
			return fs.ErrPermission
		}
		return nil
	}
	if err := judge(unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return -1, err
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := judge(unix.Fstat(fd, &stat)); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
