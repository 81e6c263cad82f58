//go:build darwin || freebsd

package target

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Files opens what a process's owner could open. A target chooses the paths of its sources and maps, and xtop's rights
// must add nothing to its own. It lasts after the process has ended.
type Files struct {
	uid int
	dir string
}

// Files returns the process's view of the files.
func (p *Process) Files() (*Files, error) {
	uid, _, _ := p.identity()
	if !p.Alive() { // then the id is not to be believed
		return nil, ErrGone
	}
	return &Files{uid: uid}, nil
}

// UID returns the owner's user id.
func (f *Files) UID() int { return f.uid }

// Within returns the files under a directory.
func (f *Files) Within(dir string) (*Files, error) {
	return &Files{f.uid, filepath.Join(f.dir, dir)}, nil
}

// Open opens a regular file for reading.
func (f *Files) Open(path string) (*os.File, error) {
	return openFor(f.uid, filepath.Join(f.dir, "/", path))
}

// OpenRegular opens a path that a target controls for reading, unless it is a device or a pipe.
func OpenRegular(path string) (*os.File, error) { return openFor(os.Geteuid(), path) }

// OpenMapped opens the very file that m maps, never one that has taken its name since.
func (p *Process) OpenMapped(m Mapping) (*os.File, error) {
	f, err := OpenRegular(m.Path)
	if err != nil {
		return nil, fmt.Errorf("open %s of pid %d: %w", m.Path, p.PID, err)
	}
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil || stat.Ino != m.Inode {
		f.Close()
		return nil, fmt.Errorf("open %s of pid %d: %w", m.Path, p.PID, fs.ErrNotExist)
	}
	return f, nil
}
