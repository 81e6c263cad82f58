package session

import (
	"os"

	"golang.org/x/sys/unix"
)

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

func drawbackOf(system *unix.Statfs_t) string { return unsuitable[uint32(system.Type)] }

func createNameless(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
}
