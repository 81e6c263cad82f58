package maps

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// open seals the file's size, because a process that shortened it would make the others fault.
func (a *Arena) open(size int) error {
	fd, err := unix.MemfdCreate("xtop-maps", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return err
	}
	a.File = os.NewFile(uintptr(fd), "xtop-maps")
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		a.Bytes, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	}
	if err != nil {
		a.File.Close()
		return err
	}
	_ = unix.Madvise(a.Bytes, unix.MADV_DONTDUMP) // a dump would fill every page
	runtime.AddCleanup(a, func(b []byte) { _ = unix.Munmap(b) }, a.Bytes)
	return nil
}

// Close lets go of the shared memory. Private zeros take its place, so an operation that is under way does not fault.
func (a *Arena) Close() error {
	a.closed.Store(true)
	const flags = unix.MAP_FIXED | unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&a.Bytes[0]), uintptr(len(a.Bytes)), unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		return err
	}
	return a.File.Close()
}

func (a *Arena) erase(e Extent) {
	if b := a.Bytes[e.Start:][:e.Size]; unix.Madvise(b, unix.MADV_REMOVE) != nil {
		zeroPages(b)
	}
}
