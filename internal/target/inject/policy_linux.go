//go:build amd64 || arm64

package inject

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
)

type systemCall struct {
	number uint32
	name   string
}

// neededCalls are the system calls of the stub, pthread_create and dlopen.
var neededCalls = slices.Concat(resumeCalls, fileCalls, []systemCall{
	{unix.SYS_MEMFD_CREATE, "memfd_create"}, {unix.SYS_CLONE, "clone"}, {unix.SYS_CLONE3, "clone3"}, {unix.SYS_EXIT, "exit"},
	{unix.SYS_MMAP, "mmap"}, {unix.SYS_MUNMAP, "munmap"}, {unix.SYS_MPROTECT, "mprotect"}, {unix.SYS_MADVISE, "madvise"},
	{unix.SYS_BRK, "brk"}, {unix.SYS_RT_SIGPROCMASK, "rt_sigprocmask"}, {unix.SYS_RT_SIGPENDING, "rt_sigpending"},
	{unix.SYS_RT_SIGACTION, "rt_sigaction"}, {unix.SYS_PPOLL, "ppoll"}, {unix.SYS_FUTEX, "futex"},
	{unix.SYS_OPENAT, "openat"}, {unix.SYS_READ, "read"}, {unix.SYS_PREAD64, "pread64"},
	{unix.SYS_WRITE, "write"}, {unix.SYS_CLOSE, "close"}, {unix.SYS_FCNTL, "fcntl"},
	{unix.SYS_FSTAT, "fstat"}, {unix.SYS_SET_ROBUST_LIST, "set_robust_list"},
	{unix.SYS_RSEQ, "rseq"}, {unix.SYS_RESTART_SYSCALL, "restart_syscall"}, {unix.SYS_SCHED_GETAFFINITY, "sched_getaffinity"},
})

// checkThread refuses a thread that the stub would kill. It must be stopped for its filters to be readable.
func checkThread(p *target.Process, tid int, status target.Status, calls []systemCall) error {
	if err := checkProcessor(p, status); err != nil {
		return err
	}
	switch status.Number("Seccomp") {
	case unix.SECCOMP_MODE_DISABLED:
		return nil
	case unix.SECCOMP_MODE_STRICT:
		return unsupported(p, "it is in strict seccomp mode")
	}
	filters, err := readFilters(tid)
	if err != nil {
		if filterIsAmbient(p, status) {
			return nil
		}
		return fault.New("As root outside any container xtop can check it; or use xtop run",
			"pid %d has a seccomp filter of its own, which might kill it for loading an agent: %w", p.PID, errors.ErrUnsupported)
	}
	for _, filter := range filters {
		for _, call := range calls {
			if mayKill(filter, call.number) {
				return unsupported(p, "its seccomp filter may kill it for calling "+call.name)
			}
		}
	}
	return nil
}

// Allows says why the process's seccomp filter might kill it for one of these system calls, or returns nil.
// It stops a thread only if there is a filter.
func Allows(p *target.Process, numbers []int) error {
	var calls []systemCall
	for _, n := range numbers {
		calls = append(calls, systemCall{uint32(n), "system call " + strconv.Itoa(n)})
	}
	return checkProcess(p, calls)
}

// checkProcess is checkThread for the first thread that can be asked.
func checkProcess(p *target.Process, calls []systemCall) error {
	if status, err := p.Status(p.PID); err == nil && status.Number("Seccomp") == 0 {
		return checkThread(p, p.PID, status, calls)
	}
	s := search{process: p}
	for _, c := range s.candidates() {
		status, _ := p.Status(c.tid)
		if err := p.Stop(c.tid, func(*target.Stopped) error { return checkThread(p, c.tid, status, calls) }); !passing(err) {
			return err
		}
	}
	return nil
}

// readFilters needs CAP_SYS_ADMIN, and that xtop has no filter itself.
func readFilters(tid int) (filters [][]unix.SockFilter, _ error) {
	for {
		filter := make([]unix.SockFilter, unix.BPF_MAXINSNS)
		n, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER, uintptr(tid), uintptr(len(filters)), uintptr(unsafe.Pointer(&filter[0])), 0, 0)
		switch errno {
		case 0:
			filters = append(filters, filter[:n])
		case unix.ENOENT:
			return filters, nil
		default:
			return nil, errno
		}
	}
}

// filterIsAmbient reports whether filters that cannot be read are those of the surroundings rather than the
// program's own: xtop runs under as many, or there is one more, which the first process of its container has too.
// Such filters are made for any program, and fail calls instead of killing.
func filterIsAmbient(p *target.Process, theirs target.Status) bool {
	const count = "Seccomp_filters" // since Linux 5.9
	own := statusOf(os.Getpid())
	if own.Number("Seccomp") == unix.SECCOMP_MODE_FILTER && own.Field(count) == theirs.Field(count) {
		// If the filter does kill for the least common call, let it be xtop that dies.
		if fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC); err == nil {
			_ = unix.Close(fd)
		}
		return true
	}
	if theirs.Number(count) != own.Number(count)+1 || len(strings.Fields(theirs.Field("NSpid"))) <= len(strings.Fields(own.Field("NSpid"))) {
		return false
	}
	first, _ := target.OpenRegular(p.Path("root/proc/1/status"))
	if first == nil {
		return false
	}
	defer first.Close()
	text := make([]byte, 16<<10)
	n, _ := first.Read(text)
	status := target.Status(text[:n])
	return status.Field(count) == theirs.Field(count)
}

func statusOf(pid int) target.Status {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return target.Status(text)
}

// mayKill reports whether a filter kills or traps the call for any arguments. Jumps only go forward, so one pass
// finds every instruction that can be reached, and the accumulator there if all paths agree on it.
func mayKill(filter []unix.SockFilter, call uint32) bool {
	type state struct {
		reached, known bool
		value          uint32
	}
	states := make([]state, len(filter)+1)
	states[0].reached = true
	reach := func(from int, skip uint32, s state) {
		to := &states[min(from+1+int(skip), len(filter))]
		s.known = s.known && (!to.reached || *to == s)
		*to = s
	}
	for at, op := range filter {
		s := states[at]
		if !s.reached {
			continue
		}
		const class, numberAt, archAt = 7, 0, 4
		switch {
		case op.Code&class == unix.BPF_RET:
			if op.Code != unix.BPF_RET|unix.BPF_K || lethal(op.K) {
				return true
			}
		case op.Code == unix.BPF_JMP|unix.BPF_JA:
			reach(at, op.K, s)
		case op.Code&class == unix.BPF_JMP:
			taken, decided := compare(op, s.value)
			if decided = decided && s.known; !decided || taken {
				reach(at, uint32(op.Jt), s)
			}
			if !decided || !taken {
				reach(at, uint32(op.Jf), s)
			}
		case op.Code == unix.BPF_LD|unix.BPF_ABS && op.K == numberAt:
			reach(at, 0, state{true, true, call})
		case op.Code == unix.BPF_LD|unix.BPF_ABS && op.K == archAt:
			reach(at, 0, state{true, true, auditArch})
		case op.Code == unix.BPF_ALU|unix.BPF_AND:
			reach(at, 0, state{true, s.known, s.value & op.K})
		default:
			reach(at, 0, state{reached: true})
		}
	}
	return states[len(filter)].reached
}

func compare(op unix.SockFilter, value uint32) (taken, decided bool) {
	switch op.Code {
	case unix.BPF_JMP | unix.BPF_JEQ:
		return value == op.K, true
	case unix.BPF_JMP | unix.BPF_JGT:
		return value > op.K, true
	case unix.BPF_JMP | unix.BPF_JGE:
		return value >= op.K, true
	case unix.BPF_JMP | unix.BPF_JSET:
		return value&op.K != 0, true
	}
	return false, false
}

func lethal(verdict uint32) bool {
	switch verdict & unix.SECCOMP_RET_ACTION_FULL {
	case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG, unix.SECCOMP_RET_ERRNO, unix.SECCOMP_RET_TRACE, unix.SECCOMP_RET_USER_NOTIF:
		return false
	}
	return true
}

// softLimit reads one of the process's resource limits. Unlike prlimit, the file is open to every user.
func softLimit(p *target.Process, name string) uint64 {
	text, _ := os.ReadFile(p.Path("limits"))
	_, rest, _ := strings.Cut(string(text), name)
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	if limit, err := strconv.ParseUint(soft, 10, 64); err == nil {
		return limit
	}
	return math.MaxUint64
}
