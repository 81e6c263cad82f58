//go:build unix

package session

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/nameless"
)

// spillRoom is the free space that a directory needs to be preferred.
const spillRoom = 256 << 20

// A Spill is a directory for a live session's data.
type Spill struct {
	Dir string
	// Drawback is empty for a local disk with room, or else completes "the directory is".
	Drawback string
}

// FindSpill chooses the first usual directory that is on a local disk, or failing that, any that is writable.
func FindSpill() (Spill, error) {
	cache, _ := os.UserCacheDir()
	return chooseSpill([]string{os.Getenv("TMPDIR"), "/var/tmp", "/tmp", cache, ".", "/dev/shm"})
}

func chooseSpill(dirs []string) (Spill, error) {
	var fallback Spill
	for _, dir := range dirs {
		var fs unix.Statfs_t
		if unix.Access(dir, unix.W_OK|unix.X_OK) != nil || unix.Statfs(dir, &fs) != nil || int64(fs.Bavail) <= 0 {
			continue
		}
		spill := Spill{Dir: dir, Drawback: drawbackOf(&fs)}
		if spill.Drawback == "" && float64(fs.Bavail)*float64(fs.Bsize) < spillRoom {
			spill.Drawback = "nearly full"
		}
		if spill.Drawback == "" {
			return spill, nil
		}
		fallback = cmp.Or(fallback, spill)
	}
	if fallback.Dir == "" {
		return Spill{}, fault.New("Name one with --spill-dir", "no temporary directory can be written to")
	}
	return fallback, nil
}

// Create opens a file without a name, so that nothing is left however xtop ends. It chooses the directory if s has none.
func (s *Spill) Create() (_ *os.File, err error) {
	if s.Dir == "" {
		if *s, err = FindSpill(); err != nil {
			return nil, err
		}
	}
	file, err := createNameless(s.Dir)
	if err == nil {
		return file, nil
	}
	// Not every file system has O_TMPFILE.
	if file, err = nameless.Create(s.Dir); err != nil {
		return nil, fault.New("Give --spill-dir a directory that you can write to",
			"cannot keep the session in %s: %w", s.Dir, errors.Unwrap(err))
	}
	return file, nil
}
