package session

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

// spillRoom is the free space that a directory needs to be preferred.
const spillRoom = 256 << 20

// unsuitable names the file systems that would spend the job's memory, or that can stall behind a network.
var unsuitable = map[uint32]string{
	unix.TMPFS_MAGIC:      "in memory",
	unix.RAMFS_MAGIC:      "in memory",
	unix.NFS_SUPER_MAGIC:  "on a network file system",
	unix.SMB2_SUPER_MAGIC: "on a network file system",
	unix.CIFS_SUPER_MAGIC: "on a network file system",
	unix.CEPH_SUPER_MAGIC: "on a network file system",
	0x0bd00bd0:            "on a network file system", // Lustre
	0x47504653:            "on a network file system", // GPFS
}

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
		if unix.Access(dir, unix.W_OK|unix.X_OK) != nil || unix.Statfs(dir, &fs) != nil || fs.Bavail == 0 {
			continue
		}
		spill := Spill{Dir: dir, Drawback: unsuitable[uint32(fs.Type)]}
		if spill.Drawback == "" && fs.Bavail*uint64(fs.Bsize) < spillRoom {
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
	file, err := os.OpenFile(s.Dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err == nil {
		return file, nil
	}
	// Not every file system has O_TMPFILE.
	if file, err = os.CreateTemp(s.Dir, "xtop-*"); err != nil {
		return nil, fault.New("Give --spill-dir a directory that you can write to",
			"cannot keep the session in %s: %w", s.Dir, errors.Unwrap(err))
	}
	_ = os.Remove(file.Name())
	return file, nil
}
