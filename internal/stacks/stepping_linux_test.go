package stacks

import (
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// A stepper runs the first thread of a program one instruction at a time, from its very first.
type stepper struct {
	*Process
	tb     testing.TB
	pid    int
	signal syscall.Signal // to deliver on resuming
}

func startStepping(tb testing.TB, path string, args ...string) *stepper {
	tb.Helper()
	runtime.LockOSThread() // the thread ends with the test
	cmd := exec.Command(path, args...)
	cmd.Env = []string{"GODEBUG=asyncpreemptoff=1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	s := &stepper{Process: newResolver(tb).Process(open(tb, cmd.Process.Pid)), tb: tb, pid: cmd.Process.Pid}
	s.wait()
	return s
}

func (s *stepper) wait() (alive bool) {
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(s.pid, &status, syscall.WALL, nil); err != nil {
		s.tb.Fatal(err)
	}
	if s.signal = status.StopSignal(); s.signal == syscall.SIGTRAP {
		s.signal = 0
	}
	return status.Stopped()
}

func (s *stepper) resume(request uintptr) (alive bool) {
	if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, request, uintptr(s.pid), 0, uintptr(s.signal), 0, 0); errno != 0 {
		s.tb.Fatal(errno)
	}
	return s.wait()
}

func (s *stepper) registers(tid int) unwind.Regs {
	var words [unwind.KernelWords + 6]uint64 // x86-64 adds its segments
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&words))}
	vector.SetLen(int(unsafe.Sizeof(words)))
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), unix.NT_PRSTATUS, uintptr(unsafe.Pointer(&vector)), 0, 0); errno != 0 {
		s.tb.Fatal(errno)
	}
	return unwind.KernelRegs(words[:])
}

func (s *stepper) stack() recorder.Stack {
	regs := s.registers(s.pid)
	return s.Stack(&Input{TID: s.pid, Snapshot: unwind.Snapshot{Regs: regs, Live: s.target, Stopped: true}}, nil)
}

// runTo runs from one system call to the next until the stack has that function.
func (s *stepper) runTo(function string) {
	for !strings.Contains(describe(s.stack()), function) {
		if !s.resume(syscall.PTRACE_SYSCALL) {
			s.tb.Fatalf("the program ended without a system call in %s", function)
		}
	}
}

// holdOtherThreads stops them until the test ends, each while it sleeps: one that runs may hold a runtime lock.
func (s *stepper) holdOtherThreads() {
	tids, err := s.target.Threads()
	check(s.tb, err)
	for _, tid := range tids {
		if tid != s.pid {
			testenv.Eventually(s.tb, "a thread to sleep", func() bool { return s.holdIfAsleep(tid) })
			s.tb.Cleanup(func() { _ = syscall.PtraceDetach(tid) })
		}
	}
}

func (s *stepper) holdIfAsleep(tid int) bool {
	check(s.tb, syscall.PtraceAttach(tid))
	_, err := syscall.Wait4(tid, nil, syscall.WALL, nil)
	check(s.tb, err)
	b, _ := s.target.Blocked(tid)
	if runtime.GOARCH == "arm64" { // whose kernel forgets the call at a stop
		b.Call = int(s.registers(tid).R[8])
	}
	if b.Call == syscall.SYS_FUTEX || b.Call == syscall.SYS_NANOSLEEP || b.Call == syscall.SYS_RESTART_SYSCALL {
		return true
	}
	check(s.tb, syscall.PtraceDetach(tid))
	return false
}

// check wants a complete stack that matches the pattern before each of the next instructions, until one ends in last.
func (s *stepper) check(steps int, pattern, last string) {
	s.tb.Helper()
	want := regexp.MustCompile(pattern)
	failed := map[uint64]bool{}
	for range steps {
		stack := s.stack()
		text := describe(stack)
		if last != "" && strings.HasSuffix(text, last) {
			return
		}
		if leaf := stack.Frames[0].Addr; !failed[leaf] && (stack.Cut != recorder.Complete || !want.MatchString(text)) {
			failed[leaf] = true
			s.tb.Errorf("at %#x: %s", leaf, text)
		}
		if len(failed) == 10 {
			s.tb.FailNow()
		}
		if !s.resume(syscall.PTRACE_SINGLESTEP) {
			s.tb.Fatalf("the program ended in %s", text)
		}
	}
	if last != "" {
		s.tb.Errorf("%s was not reached", last)
	}
}

func TestEveryInstructionOfC(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"gcc":            {"gcc"},
		"frame pointers": {"gcc", "-fno-omit-frame-pointer"},
		"lld":            {"clang-19", "-fuse-ld=lld"},
		"static musl":    {"musl-gcc", "-static"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startStepping(t, buildScenes(t, command[0], command[1:]...), "variety")
			s.check(300, "", "")
			s.runTo("interrupted")
			s.check(20000, ";main", "main;finish")
		})
	}
}
