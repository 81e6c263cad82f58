package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

// A disk is a real folder. Files are opened relative to it and never through a link, since xtop may be root.
type disk struct{ dir, lock *os.File }

const lockName = "maps.lock"

func openFolder(path string) (folder, error) {
	const remedy = "Name a folder of your own"
	if err := makeFolder(path); err != nil {
		return nil, fault.New(remedy, "%w", err)
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		if info, _ := os.Lstat(path); info != nil && info.Mode()&fs.ModeSymlink != 0 {
			return nil, fault.New("Name the folder that it leads to", "%s is a link", path)
		}
		return nil, fault.New(remedy, "%w", err)
	}
	d := &disk{dir: dir}
	if err = checkOwn(dir, unix.S_IFDIR); err == nil {
		err = d.takeLock()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// makeFolder makes what is missing of a path, and sees that its names are on disk.
func makeFolder(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dir, err := os.Open(parent)
	if err != nil { // it can be written to and not read
		return nil
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// checkOwn refuses what somebody else could have written, or could be made to lead elsewhere.
func checkOwn(f *os.File, kind uint32) error {
	var stat unix.Stat_t
	switch err := unix.Fstat(int(f.Fd()), &stat); {
	case err != nil:
		return &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	case stat.Mode&unix.S_IFMT != kind:
		return fault.New("Move it out of the folder", "%s is not a plain file", f.Name())
	case int(stat.Uid) != os.Geteuid():
		return fault.New("Run xtop as that user, or take it over with chown", "%s belongs to user %d", f.Name(), stat.Uid)
	case stat.Mode&unix.S_IWOTH != 0:
		return fault.New("Name a folder inside it, or close it with chmod o-w", "anybody can write to %s", f.Name())
	case kind == unix.S_IFREG && stat.Nlink > 1:
		return fault.New("Put a copy in its place", "%s is a hard link", f.Name())
	}
	return nil
}

// takeLock holds until the process ends, however it does.
func (d *disk) takeLock() (err error) {
	if d.lock, err = d.open(lockName, unix.O_CREAT); err != nil {
		return err
	}
	switch err := unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		holder := "another xtop"
		text, _ := io.ReadAll(io.LimitReader(d.lock, 20)) // it has written its id, unless the disk is full
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			holder += fmt.Sprintf(" (pid %d)", pid)
		}
		return fault.New("End it, or name another folder", "%s is using %s", holder, d.dir.Name())
	case err != nil:
		return fault.New("Name a folder on a file system that has locks", "%w", d.failed("lock", lockName, err))
	}
	_, _ = d.lock.WriteAt(fmt.Appendf(nil, "%-10d\n", os.Getpid()), 0)
	return nil
}

func (d *disk) failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.dir.Name(), name), Err: err}
}

func (d *disk) open(name string, flags int) (*os.File, error) {
	path := filepath.Join(d.dir.Name(), name)
	fd, err := unix.Openat(int(d.dir.Fd()), name, flags|unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.ELOOP) {
		return nil, fault.New("Put a copy in its place", "%s is a link", path)
	} else if err != nil {
		return nil, d.failed("open", name, err)
	}
	f := os.NewFile(uintptr(fd), path)
	if err := checkOwn(f, unix.S_IFREG); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (d *disk) Open(name string, create bool) (file, error) {
	flags := 0
	if create {
		flags = unix.O_CREAT | unix.O_EXCL
	}
	f, err := d.open(name, flags)
	if err != nil {
		return nil, err
	}
	return diskFile{f}, nil
}

func (d *disk) List() ([]string, error) {
	if _, err := d.dir.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return d.dir.Readdirnames(0)
}

func (d *disk) Rename(from, to string) error {
	return d.failed("rename", from, unix.Renameat(int(d.dir.Fd()), from, int(d.dir.Fd()), to))
}

func (d *disk) Remove(name string) error {
	return d.failed("remove", name, unix.Unlinkat(int(d.dir.Fd()), name, 0))
}

func (d *disk) Sync() error { return d.dir.Sync() }

func (d *disk) Close() error {
	if d.lock != nil {
		// A child that is between its fork and its exec would hold the lock a little longer.
		_ = unix.Flock(int(d.lock.Fd()), unix.LOCK_UN)
		d.lock.Close()
	}
	return d.dir.Close()
}

type diskFile struct{ *os.File }

func (f diskFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

// Sync fails for a file that has lost its name, since nobody could find what is in it.
func (f diskFile) Sync() error {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) == nil && stat.Nlink == 0 {
		return fault.New("Start xtop again", "%s has been removed", f.Name())
	}
	return f.File.Sync()
}
