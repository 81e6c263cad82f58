package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/timens"
)

// system is what a Process keeps for Linux.
type system struct {
	reader atomic.Int64 // a live thread: the first one has no address space once it has exited
}

// Open finds a running process.
func Open(pid int) (*Process, error) {
	stat, err := readStat(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil, fault.New("List the running ones with: xtop", "pid %d: %w", pid, err)
	}
	if stat.Kernel {
		return nil, fault.New("List the programs with: xtop", "pid %d is a kernel thread", pid)
	}
	if stat.secondary {
		status, _ := readStatus(fmt.Sprintf("/proc/%d/status", pid))
		if owner := status.Number("Tgid"); owner != pid && owner != 0 {
			return nil, fault.New(fmt.Sprintf("Give its process instead: %d", owner), "%d is a thread, not a process", pid)
		}
	}
	p := &Process{PID: pid, started: stat.started}
	p.sys.reader.Store(int64(pid))
	return p, nil
}

// Path returns the path of one of the process's files in /proc, through a thread that is alive.
func (p *Process) Path(name string) string {
	return fmt.Sprintf("/proc/%d/%s", p.liveThread(), name)
}

func (p *Process) liveThread() int {
	tid := int(p.sys.reader.Load())
	if stat, err := p.Stat(tid); err == nil && !stat.Dead() {
		return tid
	}
	tids, _ := p.Threads()
	for _, other := range tids {
		if stat, err := p.Stat(other); err == nil && !stat.Dead() {
			p.sys.reader.Store(int64(other))
			return other
		}
	}
	return p.PID
}

// Threads lists the ids of the process's threads.
func (p *Process) Threads() ([]int, error) {
	return numberedEntries(fmt.Sprintf("/proc/%d/task", p.PID))
}

// Stat reads the state of one thread.
func (p *Process) Stat(tid int) (Stat, error) {
	return readStat(fmt.Sprintf("/proc/%d/task/%d/stat", p.PID, tid))
}

// Totals reads the state of the first thread, with the CPU time of all.
func (p *Process) Totals() (Stat, error) {
	return readStat(fmt.Sprintf("/proc/%d/stat", p.PID))
}

func (p *Process) identity() (uid int, command, environment []string) {
	var dir unix.Stat_t
	_ = unix.Stat(fmt.Sprintf("/proc/%d", p.PID), &dir) // of a process that has ended, all three are empty
	return int(dir.Uid), p.list("cmdline"), p.list("environ")
}

// Executable returns the path of the process's program, as its mappings have it.
func (p *Process) Executable() string {
	path, _ := os.Readlink(p.Path("exe"))
	return strings.TrimSuffix(path, " (deleted)")
}

// StatExecutable describes the file of the process's program.
func (p *Process) StatExecutable() (os.FileInfo, error) { return os.Stat(p.Path("exe")) }

// WorkingDirectory returns the process's, as it sees it.
func (p *Process) WorkingDirectory() string {
	dir, _ := os.Readlink(p.Path("cwd"))
	return dir
}

// RootDirectory returns what to put before one of the process's absolute paths to make it ours.
func (p *Process) RootDirectory() string { return p.Path("root") }

// ClockLead returns how far the process's monotonic clock is ahead of the machine's.
func (p *Process) ClockLead() time.Duration { return timens.Lead(p.Path("")) }

// list reads a file of NUL-terminated strings; it is empty when the file is not ours to read.
func (p *Process) list(name string) []string {
	text, _ := os.ReadFile(p.Path(name))
	return splitStrings(text)
}

// Readable says why the process's mappings may not be read, or returns nil.
func (p *Process) Readable() error {
	maps, err := os.Open(p.Path("maps"))
	if err != nil {
		return err
	}
	return maps.Close()
}

// Mappings reads the process's address space, in order of address.
func (p *Process) Mappings() ([]Mapping, error) {
	text, err := readProc(p.Path("maps"))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fault.New(fmt.Sprintf("Try: sudo xtop attach %d", p.PID), "pid %d is not ours to read: %w", p.PID, fs.ErrPermission)
	}
	if err != nil {
		return nil, gone(err)
	}
	return parseMappings(text), nil
}

// ReadMemory fills b from addr. It returns the number of bytes read, and an error if that is not len(b).
func (p *Process) ReadMemory(b []byte, addr uint64) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	local := []unix.Iovec{{Base: unsafe.SliceData(b)}}
	local[0].SetLen(len(b))
	remote := []unix.RemoteIovec{{Base: uintptr(addr), Len: len(b)}}
	n, err := unix.ProcessVMReadv(int(p.sys.reader.Load()), local, remote, 0)
	if errors.Is(err, unix.ESRCH) {
		n, err = unix.ProcessVMReadv(p.liveThread(), local, remote, 0)
	}
	if errors.Is(err, unix.ENOSYS) { // some releases of gVisor
		n, err = p.readMemoryFile(b, addr)
	}
	if err == nil && n < len(b) {
		err = unix.EFAULT
	}
	if err != nil {
		return max(n, 0), fmt.Errorf("read %d bytes at %#x: %w", len(b), addr, gone(err))
	}
	return n, nil
}

func (p *Process) readMemoryFile(b []byte, addr uint64) (int, error) {
	fd, err := unix.Open(p.Path("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Pread(fd, b, int64(addr))
}

// OpenMapped opens the very file that m maps, never one that has taken its name since.
func (p *Process) OpenMapped(m Mapping) (*os.File, error) {
	var last error
	// map_files reaches deleted files too, but only for root.
	for _, name := range []string{fmt.Sprintf("map_files/%x-%x", m.Start, m.End), "root" + m.Path, "exe"} {
		f, err := OpenRegular(p.Path(name))
		if err != nil {
			last = err
			continue
		}
		// Overlay file systems report different devices in maps and stat, so only inodes are compared.
		var stat unix.Stat_t
		if strings.HasPrefix(name, "map_files") || unix.Fstat(int(f.Fd()), &stat) == nil && stat.Ino == m.Inode {
			return f, nil
		}
		f.Close()
		last = fs.ErrNotExist
	}
	return nil, fmt.Errorf("open %s of pid %d: %w", m.Path, p.PID, last)
}

// OpenRegular opens a path that a target controls for reading. Opening a device or a pipe has effects, so it
// looks at the file first.
func OpenRegular(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, &fs.PathError{Op: "open", Path: path, Err: errNotRegular}
	}
	return os.Open("/proc/self/fd/" + strconv.Itoa(fd))
}

// All lists the pids of the machine's processes.
func All() ([]int, error) { return numberedEntries("/proc") }

func numberedEntries(path string) ([]int, error) {
	fd, err := openProc(path)
	if err != nil {
		return nil, gone(err)
	}
	defer closeProc(fd)
	var names []string
	var buf [8192]byte
	for {
		n, _, errno := unix.RawSyscall(unix.SYS_GETDENTS64, uintptr(fd), uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)))
		if errno == unix.EINTR {
			continue
		}
		if errno != 0 {
			return nil, gone(errno)
		}
		if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
	var ids []int
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func readStat(path string) (Stat, error) {
	f := ProcFile{Path: path}
	defer f.Close()
	return f.Stat()
}

// gone turns the ways in which the kernel says that a process has ended into ErrGone.
func gone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return ErrGone
	}
	return err
}
