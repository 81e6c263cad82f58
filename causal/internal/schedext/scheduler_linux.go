package schedext

import (
	"bytes"
	_ "embed" // for the programs
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"xtop/recorder"
)

//go:embed scheduler.bpf.o
var object []byte

const (
	slotCount   = 512
	policyExt   = 7
	lease       = time.Second
	stateFolder = "/sys/kernel/sched_ext"
)

// A Scheduler is loaded, and has the threads that Take last gave it. One goroutine uses it at a time.
type Scheduler struct {
	programs *ebpf.Collection
	links    []io.Closer
	slots    map[int]uint32 // by thread
	earned   [slotCount]time.Duration
	epoch    uint64
	relays   uint64
}

func readState(name string) string {
	text, _ := os.ReadFile(stateFolder + "/" + name)
	return strings.TrimSpace(string(text))
}

func check() error {
	const firstNamespace = "pid:[4026531836]"
	switch namespace, _ := os.Readlink("/proc/self/ns/pid"); {
	case readState("state") == "":
		return errors.New("this kernel has no sched_ext")
	case readState("state") != "disabled":
		return fmt.Errorf("another scheduler, %s, is loaded", readState("root/ops"))
	case namespace != firstNamespace:
		return errors.New("xtop is in a container, and the kernel has other ids for its threads")
	}
	return nil
}

// Load loads the scheduler, which has no threads yet.
func Load() (_ *Scheduler, err error) {
	if err := check(); err != nil {
		return nil, err
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	s := &Scheduler{slots: map[int]uint32{}}
	if s.programs, err = ebpf.NewCollection(spec); errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 {
		return nil, errors.New("loading a scheduler needs root")
	} else if err != nil {
		return nil, fmt.Errorf("this kernel does not take the scheduler: %w", err)
	}
	keep := func(l link.Link, failure error) {
		if err = errors.Join(err, failure); failure == nil {
			s.links = append(s.links, l)
		}
	}
	for _, p := range [][2]string{
		{"hrtimer_expire_exit", "leave_interrupt"}, {"irq_handler_exit", "leave_interrupt"},
		{"hrtimer_expire_entry", "enter_interrupt"}, {"irq_handler_entry", "enter_interrupt"},
	} {
		keep(link.AttachRawTracepoint(link.RawTracepointOptions{Name: p[0], Program: s.programs.Programs[p[1]]}))
	}
	keep(link.AttachTracing(link.TracingOptions{Program: s.programs.Programs["waking"]}))
	keep(link.AttachStructOps(link.StructOpsOptions{Map: s.programs.Maps["scheduler"]}))
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("attach the scheduler: %w", err)
	}
	return s, nil
}

// Close unloads the scheduler. Any thread that it still has goes back to the normal one.
func (s *Scheduler) Close() {
	for _, l := range slices.Backward(s.links) {
		l.Close()
	}
	s.programs.Close()
}

// set and get fail only for a wrong name or size.
func (s *Scheduler) set(name string, value any) {
	if err := s.programs.Variables[name].Set(value); err != nil {
		panic("BUG: " + err.Error())
	}
}

func get[T any](s *Scheduler, name string) (value T) {
	if err := s.programs.Variables[name].Get(&value); err != nil {
		panic("BUG: " + err.Error())
	}
	return value
}

// move changes a thread's policy if it has the one expected, so a real-time or batch thread keeps its own.
func move(tid int, from, to uintptr) error {
	if policy, _, _ := unix.Syscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(tid), 0, 0); policy != from {
		return nil
	}
	var priority int32
	if _, _, errno := unix.Syscall(unix.SYS_SCHED_SETSCHEDULER, uintptr(tid), to, uintptr(unsafe.Pointer(&priority))); errno != 0 && errno != unix.ESRCH {
		return fmt.Errorf("change the scheduler of thread %d: %w", tid, errno)
	}
	return nil
}

// Take hands threads to the scheduler. It must have none.
func (s *Scheduler) Take(tids []int) error {
	if len(tids) > slotCount {
		return fmt.Errorf("the job has over %d threads", slotCount)
	}
	table := s.programs.Maps["slots"]
	for tid := range s.slots {
		_ = table.Delete(uint32(tid)) // it is there
	}
	clear(s.slots)
	s.set("used", uint32(len(tids)))
	for slot, tid := range tids {
		s.slots[tid] = uint32(slot)
		if err := errors.Join(table.Put(uint32(tid), uint32(slot)), move(tid, unix.SCHED_NORMAL, policyExt)); err != nil {
			return err
		}
	}
	return nil
}

// Release gives threads back to the normal scheduler. They include those that have inherited the policy since Take.
func (s *Scheduler) Release(tids []int) {
	s.set("epoch", uint64(0))
	for _, tid := range tids {
		_ = move(tid, policyExt, unix.SCHED_NORMAL) // one that stays is never held, and Close returns it
	}
}

// Begin starts a window in which nothing is owed yet.
func (s *Scheduler) Begin() {
	s.set("epoch", uint64(0))
	s.earned = [slotCount]time.Duration{}
	s.set("debt", int64(0))
	s.set("earned", &s.earned)
	s.epoch++
	s.set("epoch", s.epoch)
}

// ErrStarved says that the scheduler's threads wait for cores that the normal scheduler's have.
var ErrStarved = errors.New("busy neighbours starved the target, since sched_ext's partial mode ranks below them")

// Relay gives the window's debt so far, and what each thread has earned of it. It also renews the lease.
func (s *Scheduler) Relay(debt time.Duration, earned map[int]time.Duration) error {
	for tid, amount := range earned {
		if slot, taken := s.slots[tid]; taken {
			s.earned[slot] = amount
		}
	}
	s.relays++
	s.set("earned", &s.earned) // first, so that no thread seems to owe what it has earned
	s.set("relays", s.relays)
	s.set("debt", debt)
	s.set("lease", recorder.Now().Add(lease))
	if get[uint32](s, "starved") != 0 {
		return ErrStarved
	}
	return nil
}

// Err says whether the kernel has unloaded the scheduler.
func (s *Scheduler) Err() error {
	if readState("root/ops") != "xtop_causal" {
		return errors.New("the kernel has unloaded the scheduler")
	}
	return nil
}

// Paused returns the time for which threads have been held in this window.
func (s *Scheduler) Paused() time.Duration {
	if get[uint64](s, "paused_epoch") != s.epoch {
		return 0
	}
	return get[time.Duration](s, "paused")
}
