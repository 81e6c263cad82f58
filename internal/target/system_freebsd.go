package target

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target/internal/kinfo"
)

// listFreshFor spares a caller that reads each thread in turn a list of all for each.
const listFreshFor = time.Millisecond

// system is what a Process keeps for FreeBSD.
type system struct {
	mu      sync.Mutex
	threads map[int]kinfo.Proc
	listed  time.Time
}

// sysctl asks again when the answer has outgrown the size that the kernel gave for it.
func sysctl(name string, args ...int) (b []byte, err error) {
	for range 8 {
		if b, err = unix.SysctlRaw(name, args...); !errors.Is(err, unix.ENOMEM) {
			break
		}
	}
	if errors.Is(err, unix.ESRCH) {
		err = ErrGone
	}
	return b, err
}

func readProcs(name string, args ...int) ([]kinfo.Proc, error) {
	b, err := sysctl(name, args...)
	if err != nil {
		return nil, err
	}
	procs, err := kinfo.Procs(b)
	if err == nil && len(procs) == 0 {
		err = ErrGone
	}
	return procs, err
}

func readProc(pid int) (kinfo.Proc, error) {
	if pid > maxPID { // the kernel would answer for the process of a thread
		return kinfo.Proc{}, ErrGone
	}
	procs, err := readProcs("kern.proc.pid", pid)
	if err != nil {
		return kinfo.Proc{}, err
	}
	return procs[0], nil
}

const maxPID = 99999 // PID_MAX; the ids of threads lie above

// All lists the pids of the machine's processes.
func All() ([]int, error) {
	procs, err := readProcs("kern.proc.proc")
	pids := make([]int, len(procs))
	for i := range procs {
		pids[i] = procs[i].PID
	}
	return pids, err
}

func bootTime() time.Duration {
	boot, err := unix.SysctlTimeval("kern.boottime")
	if err != nil {
		return 0
	}
	return time.Duration(boot.Nano())
}

var firstBootTime = sync.OnceValue(bootTime)

// startOf undoes changes of the clock, with which the kernel moves the boot and every start.
func startOf(k *kinfo.Proc) uint64 {
	return uint64((k.Start - bootTime() + firstBootTime()).Microseconds())
}

func statOf(k *kinfo.Proc) Stat {
	return Stat{
		Name: k.Name, State: k.State, PPID: k.PPID, CPU: k.CPU, Reaped: k.Reaped, Threads: k.Threads, Kernel: k.Kernel,
		RSS: k.ResidentPages * int64(os.Getpagesize()), MinorFaults: k.MinorFaults, MajorFaults: k.MajorFaults,
		Switches: k.Sleeps + k.Preemptions, Sleeps: k.Sleeps, WaitChannel: k.WaitChannel,
	}
}

func readProcess(pid int) (Stat, error) {
	k, err := readProc(pid)
	if err != nil {
		return Stat{}, err
	}
	stat := statOf(&k)
	stat.started = startOf(&k)
	return stat, nil
}

// listThreads waits out a stop of our own, in which no thread shows its true state.
func (p *Process) listThreads() (map[int]kinfo.Proc, error) {
	p.sys.mu.Lock()
	defer p.sys.mu.Unlock()
	if time.Since(p.sys.listed) < listFreshFor {
		return p.sys.threads, nil
	}
	threads, err := readProcs("kern.proc.pid_td", p.PID)
	for tries := 0; err == nil && isOurs(threads[0].Tracer) && tries < 20; tries++ {
		time.Sleep(250 * time.Microsecond)
		threads, err = readProcs("kern.proc.pid_td", p.PID)
	}
	if err != nil {
		return nil, err
	}
	p.sys.threads, p.sys.listed = make(map[int]kinfo.Proc, len(threads)), time.Now()
	for _, k := range threads {
		if k.State == 't' && isOurs(k.Tracer) { // a long stop, such as a dump's
			if k.State = 'R'; k.WaitChannel != "" {
				k.State = 'S'
			}
		}
		p.sys.threads[k.TID] = k
	}
	return p.sys.threads, nil
}

func (p *Process) forgetThreads() {
	p.sys.mu.Lock()
	defer p.sys.mu.Unlock()
	p.sys.listed = time.Time{}
}

// Threads lists the ids of the process's threads.
func (p *Process) Threads() ([]int, error) {
	threads, err := p.listThreads()
	return slices.Sorted(maps.Keys(threads)), err
}

func (p *Process) readThread(tid int) (Stat, error) {
	threads, err := p.listThreads()
	k, ok := threads[tid]
	if !ok {
		return Stat{}, cmp.Or(err, ErrGone)
	}
	stat := statOf(&k)
	stat.Name = cmp.Or(k.ThreadName, k.Name)
	return stat, nil
}

// list reads NUL-terminated strings; it is empty when they are not ours to read.
func (p *Process) list(name string) []string {
	b, _ := sysctl(name, p.PID)
	return splitStrings(b)
}

func (p *Process) identity() (uid int, command, environment []string) {
	k, err := readProc(p.PID)
	if err != nil {
		return -1, nil, nil
	}
	return k.UID, p.list("kern.proc.args"), p.list("kern.proc.env")
}

// Executable returns the path of the process's program, as its mappings have it.
func (p *Process) Executable() string {
	b, _ := sysctl("kern.proc.pathname", p.PID)
	return unix.ByteSliceToString(b)
}

// WorkingDirectory returns the process's.
func (p *Process) WorkingDirectory() string {
	b, _ := sysctl("kern.proc.cwd", p.PID)
	return kinfo.FilePath(b)
}

// Mappings reads the process's address space, in order of address.
func (p *Process) Mappings() ([]Mapping, error) {
	b, err := sysctl("kern.proc.vmmap", p.PID)
	if errors.Is(err, unix.EBUSY) { // it is in the middle of an exec
		return nil, nil
	} else if err != nil {
		return nil, p.explain(err)
	}
	regions, err := kinfo.Regions(b)
	mappings := make([]Mapping, len(regions))
	for i, r := range regions {
		mappings[i] = Mapping{
			Start: r.Start, End: r.End, Offset: r.Offset, Device: r.Device, Inode: r.Inode,
			Path: r.Path, Deleted: r.Inode != 0 && r.Path == "", Write: r.Write, Exec: r.Exec,
		}
	}
	return mappings, err
}
