package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

// Status reads the named fields of one thread.
func (p *Process) Status(tid int) (Status, error) {
	return readStatus(fmt.Sprintf("/proc/%d/task/%d/status", p.PID, tid))
}

func readStatus(path string) (Status, error) {
	text, err := readProc(path)
	return Status(text), gone(err)
}

// CheckStops says why no process that xtop has not started could be stopped, or returns nil.
func CheckStops() error {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	own, _ := readStatus("/proc/self/status")
	scope, remedy := strings.TrimSpace(string(text)), "Run xtop with sudo"
	switch {
	case scope == "3":
		remedy = "Only a reboot lowers it"
	case scope == "" || scope == "0" || own.Bits("CapEff")&(1<<unix.CAP_SYS_PTRACE) != 0:
		return nil
	case scope == "1":
		remedy = "Start the program with xtop run, or run xtop with sudo"
	case os.Geteuid() == 0:
		remedy = "Start the container with --cap-add SYS_PTRACE"
	}
	return fault.New(remedy, "kernel.yama.ptrace_scope is %s", scope)
}

// CanStop says why Stop would be refused, or returns nil. It does not touch the process.
func (p *Process) CanStop() error {
	if errNoStops != nil {
		return errNoStops
	}
	tid := p.liveThread()
	// Reading memory needs the same rights as tracing, and they are checked before the address is.
	switch _, err := p.ReadMemory(make([]byte, 1), 0); {
	case errors.Is(err, ErrGone):
		return fmt.Errorf("pid %d: %w", p.PID, ErrGone)
	case errors.Is(err, fs.ErrPermission):
		return p.refusal(tid, unix.EPERM)
	}
	status, err := p.Status(tid)
	if err != nil {
		return err
	}
	return p.foreignTracer(status)
}

// refusal finds out why the kernel would not let us trace a thread.
func (p *Process) refusal(tid int, errno unix.Errno) error {
	stat, err := p.Stat(tid)
	if err != nil || stat.Dead() || errno == unix.ESRCH {
		return ErrGone
	}
	status, err := p.Status(tid)
	if err != nil {
		return err
	}
	if err := p.foreignTracer(status); err != nil {
		return err
	}
	// The memory file opens under the rules for tracing: if it does, the cause was an exec or a tracer
	// that has left, unless a filter forbids the call itself.
	memory, err := os.Open(fmt.Sprintf("/proc/%d/task/%d/mem", p.PID, tid))
	if errors.Is(gone(err), ErrGone) {
		return ErrGone
	}
	own, _ := readStatus("/proc/self/status")
	if err == nil {
		memory.Close()
		if own.Number("Seccomp") == 0 || ptrace(unix.PTRACE_SEIZE, 0, 0) == unix.ESRCH {
			return fmt.Errorf("thread %d: %w", tid, ErrUnresponsive)
		}
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	return denial(p.PID, status, own, strings.TrimSpace(string(scope)))
}

func (p *Process) foreignTracer(status Status) error {
	tid := status.Number("TracerPid")
	if tid == 0 {
		return nil
	}
	tracer, _ := readStatus(fmt.Sprintf("/proc/%d/status", tid))
	pid := tracer.Number("Tgid")
	if pid == self || pid == 0 {
		return nil
	}
	return fault.New("Detach that debugger or tracer first", "pid %d is %w by pid %d (%q)", p.PID, ErrTraced, pid, tracer.Field("Name"))
}

// denial names the rule that keeps a process with the status own from tracing one with the status theirs.
func denial(pid int, theirs, own Status, yamaScope string) error {
	deny := func(remedy, cause string) error {
		return fault.New(remedy, "pid %d cannot be traced, as %s: %w", pid, cause, fs.ErrPermission)
	}
	sudo := fmt.Sprintf("Try: sudo xtop attach %d", pid)
	capable := own.Bits("CapEff")&(1<<unix.CAP_SYS_PTRACE) != 0
	if strings.HasPrefix(own.Field("Uid"), "0\t") {
		sudo = "Start the container with --cap-add SYS_PTRACE"
	}
	switch {
	case yamaScope == "3":
		return deny("Only a reboot lowers it", "kernel.yama.ptrace_scope is 3")
	case capable:
		return deny("Allow ptrace in the seccomp, AppArmor or SELinux profile", "a security policy forbids it")
	case theirs.Field("Uid") != own.Field("Uid") || theirs.Field("Gid") != own.Field("Gid"):
		uid, _, _ := strings.Cut(theirs.Field("Uid"), "\t")
		return deny(sudo, "it belongs to another user or group (uid "+uid+")")
	case yamaScope == "1":
		return deny(sudo+", or start the program with xtop run", "kernel.yama.ptrace_scope is 1")
	case yamaScope == "2":
		return deny(sudo, "kernel.yama.ptrace_scope is 2")
	}
	return deny(sudo, "it has privileges or is not dumpable, or a security policy forbids it")
}
