package target

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls made for each sample are raw. An ordinary one wakes the Go runtime's monitor thread, which then polls
// until the program is idle again, and costs more than the call. A raw one holds up garbage collection while it
// lasts, so none here waits for a file system or for another program.

// maxKeptFiles bounds the descriptors that all ProcFiles hold together.
var maxKeptFiles = sync.OnceValue(func() int32 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int32(min(128, limit.Cur/16))
})

var keptFiles atomic.Int32

// A ProcFile is a one-line file of /proc that is read again and again. One goroutine uses it at a time.
type ProcFile struct {
	Path string
	fd   int
	kept bool
}

// Read returns the file's present text in buf, and keeps the file open if there is room.
func (f *ProcFile) Read(buf []byte) (text []byte, err error) {
	if f.kept {
		if text, err = readAt(f.fd, buf, 0); err == nil {
			return text, nil
		}
		f.Close() // after an exec the path can name another thread
	}
	if f.fd, err = openProc(f.Path); err != nil {
		return nil, gone(err)
	}
	f.kept = true
	text, err = readAt(f.fd, buf, 0)
	if keptFiles.Add(1) > maxKeptFiles() || err != nil {
		f.Close()
	}
	return text, gone(err)
}

// Stat reads a stat file.
func (f *ProcFile) Stat() (Stat, error) {
	var buf [1280]byte // 52 numbers of 20 digits, and a name
	text, err := f.Read(buf[:])
	if err != nil {
		return Stat{}, err
	}
	return parseStat(text)
}

// Close gives up the descriptor until the next Read.
func (f *ProcFile) Close() {
	if f.kept {
		closeProc(f.fd)
		keptFiles.Add(-1)
		f.kept = false
	}
}

// readProc returns the whole of a file of /proc.
func readProc(path string) ([]byte, error) {
	fd, err := openProc(path)
	if err != nil {
		return nil, err
	}
	defer closeProc(fd)
	var text []byte
	var buf [4096]byte
	for {
		part, err := readAt(fd, buf[:], len(text))
		if len(part) == 0 {
			return text, err
		}
		text = append(text, part...)
	}
}

func openProc(path string) (int, error) {
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return 0, err
	}
	cwd := unix.AT_FDCWD
	fd, _, errno := unix.RawSyscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(name)), unix.O_RDONLY|unix.O_CLOEXEC)
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

func closeProc(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func readAt(fd int, buf []byte, offset int) ([]byte, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_PREAD64, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), uintptr(offset), 0, 0)
	if errno != 0 {
		return nil, errno
	}
	return buf[:n], nil
}

// GatherHot fills b from spans of memory that the process has used lately, such as a running thread's stack. It returns
// the number of bytes read, and leaves it to ReadMemory to say why that is 0.
func (p *Process) GatherHot(b []byte, spans []unix.RemoteIovec) int {
	local := unix.Iovec{Base: unsafe.SliceData(b)}
	local.SetLen(len(b))
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(p.sys.reader.Load()),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(unsafe.SliceData(spans))), uintptr(len(spans)), 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// ReadHot is ReadMemory for memory that the process has used lately.
func (p *Process) ReadHot(b []byte, addr uint64) (int, error) {
	switch n := p.GatherHot(b, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(b)}}); n {
	case 0:
		return p.ReadMemory(b, addr)
	case len(b):
		return n, nil
	default:
		return n, unix.EFAULT
	}
}
