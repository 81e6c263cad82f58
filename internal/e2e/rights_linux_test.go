//go:build vm

package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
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

// recordUntilSeen records with cmd until the toy's stacks are there, and returns the probes' states.
func (s shell) recordUntilSeen(cmd *exec.Cmd) map[string]string {
	s.Helper()
	r := s.start(cmd)
	function := slices.Contains(cmd.Args, "--func")
	for limit := time.Now().Add(testenv.Patience()); alive(strconv.Itoa(cmd.Process.Pid)) && time.Now().Before(limit); {
		if time.Sleep(time.Second); s.samplesIn("toy.xtop") >= 10 && (!function || s.hasTimedAFunction("toy.xtop")) {
			break
		}
	}
	_ = r.Process.Signal(unix.SIGTERM)
	r.wait()
	s.Logf("%s", &r.stderr)
	s.contains(s.ok("export", "toy.xtop", "--format", "folded"), "root_loop;step;w")
	return s.probeStates("toy.xtop")
}

func (s shell) hasTimedAFunction(file string) bool {
	recorded, err := query.Open(s.path(file))
	if err != nil {
		return false
	}
	defer recorded.Close() //nolint:errcheck // only read
	for _, row := range recorded.Calls(query.Filter{}).Rows {
		if row.Kind == recorder.CallFunction && row.Count > 0 {
			return true
		}
	}
	return false
}

func (s shell) linkedToy() string {
	return testenv.Compile(s, "gcc", "split/split.c", "-O2", "-fomit-frame-pointer")
}

func (s shell) recordOwnToy(flags ...string) *exec.Cmd {
	pid := s.running(testenv.AsNobody(exec.Command(s.linkedToy())))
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
	states := s.recordUntilSeen(s.recordOwnToy("--probes", "cpu,syscalls,io"))
	s.contains(states["cpu"], "ok", "eBPF")
	s.contains(states["syscalls"], "ok: ")
	s.contains(states["io"], "ok: ")
}

func TestRightsOfCapabilities(t *testing.T) {
	s := underSettings(t, "2", "0")
	cmd := testenv.AsNobody(s.recordOwnToy("--probes", "cpu,syscalls,faults,io,net"))
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_BPF, unix.CAP_PERFMON}
	states := s.recordUntilSeen(cmd)
	s.contains(states["cpu"], "ok", "eBPF")
	for _, probe := range []string{"syscalls", "faults", "io", "net"} {
		s.contains(states[probe], "ok: ")
	}
}

func TestRightsOfTheOwner(t *testing.T) {
	s := underSettings(t, "2", "0")
	states := s.recordUntilSeen(testenv.AsNobody(s.recordOwnToy("-F", "19", "--budget", "100", "--func", "w10")))
	s.contains(states["cpu"], "Hz, perf")
	s.contains(states["syscalls"], "unavailable", "sudo", "--probes")
	s.contains(states["faults"], "degraded: from /proc")
	s.expectTimed("w10")
}

func TestRightsOfTheOwnerWithoutPerf(t *testing.T) {
	s := underSettings(t, "3", "0")
	states := s.recordUntilSeen(testenv.AsNobody(s.recordOwnToy("-F", "19", "--budget", "100", "--func", "w10", "--probes", "cpu")))
	s.contains(states["cpu"], "stop")
	s.expectTimed("w10")
}

func TestRightsUnderUbuntusDefaultsOnAttach(t *testing.T) {
	s := underSettings(t, "4", "1")
	pid := s.running(testenv.AsNobody(exec.Command(s.linkedToy())))
	screen := s.onTerminal(160, 30, testenv.AsNobody(s.command("attach", "--spill-dir", s.dir, pid)))
	screen.await("the remedy and the meters", func(text string, _ bool) bool {
		text = strings.Join(strings.Fields(text), " ")
		return regexp.MustCompile(`RSS \d.*paranoid is 4.*ptrace_scope is 1.*sudo xtop attach ` + pid + `.*xtop run`).MatchString(text)
	})
	screen.press("q")
	screen.leftInOrder(0)

	r := s.start(testenv.AsNobody(s.command("record", "-d", "1s", "-o", "toy.xtop", pid)))
	r.wait()
	s.contains(r.stderr.String(), "ptrace_scope is 1", "sudo xtop record")
}

func TestRightsUnderUbuntusDefaultsOnRun(t *testing.T) {
	s := underSettings(t, "4", "1")
	// Yama lets xtop trace its descendants, as here a grandchild.
	states := s.recordUntilSeen(testenv.AsNobody(s.command("record", "-o", "toy.xtop", "-F", "19", "--budget", "100", "--func", "w10", "--probes", "cpu,syscalls", "--",
		"timeout", "600", s.linkedToy())))
	s.contains(states["cpu"], "stop")
	s.contains(states["syscalls"], "degraded: hooked")
	s.expectTimed("w10")
}
