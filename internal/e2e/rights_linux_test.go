//go:build vm

package e2e

import (
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

// underSettings returns a shell for one row of the table of rights in docs/kernel-probes.md. The settings are the
// whole kernel's, so these tests take turns.
func underSettings(t *testing.T, paranoid, ptraceScope string) shell {
	t.Helper()
	set := func(paranoid, ptraceScope string) {
		testenv.Set(t, "/proc/sys/kernel/perf_event_paranoid", paranoid)
		testenv.Set(t, "/proc/sys/kernel/yama/ptrace_scope", ptraceScope)
	}
	set(paranoid, ptraceScope)
	t.Cleanup(func() { set("2", "0") })
	return shell{t, testenv.Dir(t)}
}

// profile records with cmd until the toy's stacks are there, and returns the probes' states.
func (s shell) profile(cmd *exec.Cmd) map[string]string {
	s.Helper()
	r := s.start(cmd)
	testenv.Eventually(s, "samples", func() bool { return s.samplesIn("toy.xtop") >= 5 || !alive(strconv.Itoa(cmd.Process.Pid)) })
	_ = r.Process.Signal(unix.SIGINT)
	r.wait()
	s.Logf("%s", &r.stderr)
	s.contains(s.ok("export", "toy.xtop", "--format", "folded"), "root_loop;step;w")
	return s.probeStates("toy.xtop")
}

func (s shell) recordOwnToy(flags ...string) *exec.Cmd {
	pid := s.running(testenv.AsNobody(exec.Command(s.toy())))
	return s.command(append([]string{"record", "-o", "toy.xtop", pid}, flags...)...)
}

func (s shell) expectTimed(function string) {
	s.Helper()
	if counts := s.callCounts("toy.xtop", "funcs"); counts[function].Count == 0 {
		s.Errorf("no call of %s was timed: %v", function, s.probeStates("toy.xtop")["funcs"])
	}
}

// Debian's kernels start with perf_event_paranoid at 3.
func TestRightsOfRoot(t *testing.T) {
	s := underSettings(t, "3", "1")
	states := s.profile(s.recordOwnToy("--probes", "cpu,syscalls,io"))
	s.contains(states["cpu"], "ok", "eBPF")
	s.contains(states["syscalls"], "ok: ")
	s.contains(states["io"], "ok: ")
}

func TestRightsOfCapabilities(t *testing.T) {
	s := underSettings(t, "2", "0")
	cmd := testenv.AsNobody(s.recordOwnToy("--probes", "cpu,syscalls,faults,io,net"))
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_BPF, unix.CAP_PERFMON}
	states := s.profile(cmd)
	s.contains(states["cpu"], "ok", "eBPF")
	for _, probe := range []string{"syscalls", "faults", "io", "net"} {
		s.contains(states[probe], "ok: ")
	}
}

func TestRightsOfTheOwner(t *testing.T) {
	s := underSettings(t, "2", "0")
	states := s.profile(testenv.AsNobody(s.recordOwnToy("--func", "w10")))
	s.contains(states["cpu"], "ok", "perf")
	s.contains(states["syscalls"], "unavailable", "sudo", "--probes")
	s.contains(states["faults"], "degraded: from /proc")
	s.expectTimed("w10")
}

func TestRightsOfTheOwnerWithoutPerf(t *testing.T) {
	s := underSettings(t, "3", "0")
	states := s.profile(testenv.AsNobody(s.recordOwnToy("--func", "w10")))
	s.contains(states["cpu"], "stop")
	s.expectTimed("w10")
}

func TestRightsUnderUbuntusDefaultsOnAttach(t *testing.T) {
	s := underSettings(t, "4", "1")
	pid := s.running(testenv.AsNobody(exec.Command(s.toy())))
	screen := s.onTerminal(160, 30, testenv.AsNobody(s.command("attach", "--spill-dir", s.dir, pid)))
	screen.see("perf_event_paranoid is 4", "ptrace_scope is 1", "sudo xtop attach "+pid, "xtop run", "MiB")
	screen.press("q")
	screen.leftInOrder(0)

	r := s.start(testenv.AsNobody(s.command("record", "-d", "1s", "-o", "toy.xtop", pid)))
	r.wait()
	s.contains(r.stderr.String(), "ptrace_scope is 1", "sudo xtop record")
}

func TestRightsUnderUbuntusDefaultsOnRun(t *testing.T) {
	s := underSettings(t, "4", "1")
	// The toy is an orphan, which Yama takes for a stranger unless xtop has adopted it.
	states := s.profile(testenv.AsNobody(s.command("record", "-o", "toy.xtop", "--func", "w10", "--probes", "cpu,syscalls", "--",
		"sh", "-c", "("+s.toy()+" &); sleep 600")))
	s.contains(states["cpu"], "stop")
	s.contains(states["syscalls"], "degraded: hooked")
	s.expectTimed("w10")
}
