package hook

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/internal/target/inject"
)

var (
	errOwned  = errors.New("another xtop has hooks in it")
	errShared = errors.New("it shares its parent's memory")
	errMoved  = errors.New("its code changed meanwhile")
)

// A process is a member of a group. The group's lock guards it.
type process struct {
	group    *group
	target   *target.Process
	innerPID int

	err      error // of the last update
	failures int   // in a row
	retryAt  time.Time

	// The rest lasts until an exec.
	memory      *os.File // also the lock that keeps other xtops out
	lockDevice  uint64
	codeSize    string // when mappings was read
	mappings    []target.Mapping
	modules     []*module
	hub         *hub
	allowed     map[int]bool // system calls, by its seccomp filter
	awaitLoader bool         // something that is wanted may be in a library to come
	caught      bool         // at its exec
	locksAll    bool
	probes      map[probeKey]io.Closer
}

// open takes the process for this xtop.
func (p *process) open() error {
	if p.memory != nil && !p.replaced() {
		return nil
	}
	p.close()
	if p.borrowsMemory() {
		return errShared
	}
	memory, err := os.OpenFile(p.target.Path("mem"), os.O_RDWR, 0)
	if err != nil {
		if !p.target.Alive() {
			return target.ErrGone
		}
		return errors.Join(p.target.CanStop(), err)
	}
	if p.lockDevice, err = lock(memory); errors.Is(err, unix.EWOULDBLOCK) {
		memory.Close()
		return p.owned()
	}
	p.ownPID()
	p.memory, p.allowed = memory, map[int]bool{}
	return nil
}

// lock returns the device of the /proc in which it holds the lock, or 0.
func lock(memory *os.File) (device uint64, err error) {
	var stat unix.Stat_t
	if err = unix.Flock(int(memory.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = unix.Fstat(int(memory.Fd()), &stat)
	}
	return stat.Dev, err
}

func unlock(memory *os.File) {
	_ = unix.Flock(int(memory.Fd()), unix.LOCK_UN) // a child of ours may hold the descriptor until its exec
	memory.Close()
}

// ownPID returns the process's id as it sees it.
func (p *process) ownPID() int {
	if p.innerPID == 0 {
		status, _ := p.target.Status(p.target.PID)
		ids := append([]string{strconv.Itoa(p.target.PID)}, strings.Fields(status.Field("NSpid"))...)
		p.innerPID, _ = strconv.Atoi(ids[len(ids)-1])
	}
	return p.innerPID
}

func (p *process) owned() error {
	return fault.New("End that one first", "pid %d cannot be hooked, as %w", p.target.PID, errOwned)
}

// borrowsMemory reports whether the process is a child of vfork that has yet to run exec.
func (p *process) borrowsMemory() bool {
	const compareMemory = 1 // KCMP_VM
	stat, err := p.target.Stat(p.target.PID)
	parent := p.group.processes[stat.PPID]
	if err != nil || parent == nil {
		return false
	}
	if differs, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(p.target.PID), uintptr(stat.PPID), compareMemory, 0, 0, 0); errno == 0 {
		return differs == 0
	}
	tids, _ := parent.target.Threads()
	return slices.ContainsFunc(tids, func(tid int) bool {
		b, _ := parent.target.Blocked(tid)
		return sharesMemoryMeanwhile(b.Call)
	})
}

// replaced reports whether the memory that is open has gone, by exec or exit.
func (p *process) replaced() bool {
	_, err := p.memory.ReadAt(make([]byte, 1), 0)
	return errors.Is(err, io.EOF)
}

func (p *process) close() {
	p.closeProbes(func(probeKey) bool { return true })
	if p.memory != nil {
		unlock(p.memory)
	}
	for _, m := range p.modules {
		p.group.releaseFile(m.file)
	}
	*p = process{group: p.group, target: p.target, innerPID: p.innerPID, err: p.err, failures: p.failures, retryAt: p.retryAt}
}

// measureCode returns something that changes when code is mapped or unmapped, and costs far less than the mappings.
func (p *process) measureCode() string {
	status, _ := os.ReadFile(p.target.Path("status"))
	s := target.Status(status)
	if s.Field("VmLib") == "" { // gVisor
		return s.Field("VmSize")
	}
	return s.Field("VmExe") + s.Field("VmLib")
}

// changed reports whether the process may have code that has not been looked at, or a patch that needs mending.
func (p *process) changed() bool {
	if p.memory == nil {
		return p.err == nil
	}
	return p.replaced() || (p.hub != nil || len(p.links()) > 0) && p.measureCode() != p.codeSize || p.hub != nil && p.hub.trampled()
}

func (p *process) retryDue() bool { return p.err != nil && time.Now().After(p.retryAt) }

func (p *process) links() (links []*Link) {
	for _, l := range p.group.links {
		if l.job.covers(p.target.PID) {
			links = append(links, l)
		}
	}
	return links
}

// update brings the process in line with the links. What may pass is tried again for a while, and then now and again.
func (p *process) update(patience time.Duration) {
	const quickTries = 8
	if p.target.WatchExec(p.atExec(commandPatience)) {
		p.err = nil
		return
	}
	var w *wishes
	for try, start := 0, time.Now(); ; try++ {
		if w, p.err = p.attempt(try); p.err == nil || !p.target.Alive() {
			break
		}
		if !passes(p.err) || try >= quickTries && time.Since(start) > patience {
			break
		}
		time.Sleep(min(time.Duration(try)*200*time.Microsecond, 20*time.Millisecond))
	}
	if p.failures++; p.err == nil || errors.Is(p.err, errShared) {
		p.failures = 0
	}
	p.retryAt = time.Now().Add(lookEvery << min(p.failures, 8) / 2)
	if p.target.Alive() && !errors.Is(p.err, errShared) {
		w.report(p)
	}
}

func passes(err error) bool {
	return slices.ContainsFunc(
		[]error{errMoved, errInside, errHot, unix.EEXIST, target.ErrGone, target.ErrUnresponsive, target.ErrInTransfer, target.ErrHeld},
		func(e error) bool { return errors.Is(err, e) })
}

// attempt returns the wishes that it worked on, which may be nil.
func (p *process) attempt(try int) (w *wishes, err error) {
	defer func() {
		if err != nil && p.memory != nil && p.replaced() {
			err = errMoved
		}
	}()
	p.closeProbes(func(k probeKey) bool { return !slices.Contains(p.links(), k.link) })
	if err := p.open(); err != nil {
		if len(p.links()) == 0 && !errors.Is(err, errShared) {
			return nil, nil // it was only to be rid of what it may have inherited
		}
		return nil, err
	}
	if err := p.readModules(); err != nil {
		return nil, err
	}
	if err := p.adopt(try); err != nil {
		return nil, err
	}
	w = p.wishes()
	w.handOver((*wish).inKernel)
	if p.hub == nil && !w.any() {
		w.dropProbes(p)
		w.addProbes(p)
		return w, nil
	}
	if err := p.settle(w.any()); err != nil {
		return w, err
	}
	cells, err := w.plan(p)
	for err == nil && w.fallBack(p) {
		cells, err = w.plan(p)
	}
	if err != nil {
		return w, err
	}
	w.dropProbes(p)
	if err := p.hub.publish(w.table(p)); err != nil {
		return w, err
	}
	if err := p.hub.patch(cells, try); err != nil {
		return w, err
	}
	w.addProbes(p)
	return w, nil
}

// allows checks system calls against the process's seccomp filter.
func (p *process) allows(calls []int) error {
	if !slices.ContainsFunc(calls, func(n int) bool { return !p.allowed[n] }) {
		return nil
	}
	if err := inject.Allows(p.target, calls); err != nil {
		return err
	}
	for _, n := range calls {
		p.allowed[n] = true
	}
	return nil
}

func (p *process) read(addr uint64, size int) []byte {
	b := make([]byte, size)
	n, _ := p.memory.ReadAt(b, int64(addr))
	return b[:n]
}

func (p *process) word(addr uint64) (uint64, bool) {
	if b := p.read(addr, 8); len(b) == 8 {
		return order.Uint64(b), true
	}
	return 0, false
}

// write needs no writable page. Within one page, the death of xtop cannot cut it short.
func (p *process) write(addr uint64, b []byte) error {
	if n, err := unix.Pwrite(int(p.memory.Fd()), b, int64(addr)); n != len(b) {
		return fmt.Errorf("write %d bytes at %#x of pid %d: %w", len(b), addr, p.target.PID, errors.Join(err, io.ErrShortWrite))
	}
	return nil
}
