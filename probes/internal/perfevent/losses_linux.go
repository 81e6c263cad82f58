package perfevent

import (
	"encoding/binary"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// CountsLosses reports whether events can have PERF_FORMAT_LOST, which came with Linux 6.0.
var CountsLosses = sync.OnceValue(func() bool {
	attr := Timer(time.Second)
	attr.Bits |= unix.PerfBitDisabled | unix.PerfBitExcludeKernel
	attr.Read_format = unix.PERF_FORMAT_LOST
	fd, err := Open(attr, 0, -1)
	return err == nil && unix.Close(fd) == nil
})

// Lost returns how many records of an event and its heirs found their ring full, or 0 if it does not count them.
// The ring itself tells of them only with its next record, which may never come.
func Lost(fd int) int64 {
	var counts [16]byte // its value, and its losses
	_, _ = unix.Read(fd, counts[:])
	return int64(binary.LittleEndian.Uint64(counts[8:]))
}
