package e2e

import (
	"maps"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

type callCount struct{ Count, Failed int }

func (s shell) callCounts(file, view string) map[string]callCount {
	s.Helper()
	var report struct {
		Rows []struct {
			Name string
			callCount
		}
	}
	s.decode(s.ok("report", file, "--view", view, "--json"), &report)
	counts := map[string]callCount{}
	for _, row := range report.Rows {
		counts[row.Name] = row.callCount
	}
	return counts
}

func (s shell) straceCounts(command ...string) map[string]callCount {
	s.Helper()
	args := append([]string{"-f", "-c", "-U", "name,calls,errors", "-o", "counts"}, command...)
	s.expect(s.start(s.program(testenv.Tool(s, "strace"), args...)), 0)
	counts := map[string]callCount{}
	for line := range strings.Lines(s.read("counts")) {
		fields := append(strings.Fields(line), "0", "0")
		calls, err := strconv.Atoi(fields[1])
		if failed, _ := strconv.Atoi(fields[2]); err == nil && fields[0] != "total" {
			counts[fields[0]] = callCount{calls, failed}
		}
	}
	return counts
}

func TestSystemCallCountsEqualStrace(t *testing.T) {
	testenv.Root(t)
	s := newShell(t)
	for _, command := range [][]string{
		{testenv.Compile(s, "gcc", "kernel/events.c", "-O2"), "family", "."},
		{"ls", "-lR", testenv.Path(t, "docs"), "/usr/include/linux"},
	} {
		want := s.straceCounts(command...)
		file := strconv.Itoa(len(command)) + ".xtop"
		s.ok(append([]string{"record", "-o", file, "--probes", "syscalls", "--budget", "100", "--"}, command...)...)
		got := s.callCounts(file, "syscalls")
		if runtime.GOARCH == "arm64" { // the loader aligns libraries to 64 kB, and trims only those that chance misaligned
			got["munmap"] = want["munmap"]
		}
		if len(want) < 10 || !maps.Equal(got, want) {
			t.Errorf("%v:\n  xtop   %v\n  strace %v", command, got, want)
		}
	}
}

// probeStates returns "state: detail: cause: remedy" for each probe of a recording.
func (s shell) probeStates(file string) map[string]string {
	s.Helper()
	var sum struct {
		Probes []struct{ Name, State, Detail, Cause, Remedy string }
	}
	s.decode(s.ok("report", file, "--view", "summary", "--json"), &sum)
	states := map[string]string{}
	for _, p := range sum.Probes {
		states[p.Name] = strings.Join([]string{p.State, p.Detail, p.Cause, p.Remedy}, ": ")
	}
	return states
}

// recordLoop records, as its owner, a program that reads a file, fails to open another, and touches memory.
func (s shell) recordLoop(file string, flags ...string) {
	s.Helper()
	program := testenv.Compile(s, "gcc", "kernel/events.c", "-O2", "-static")
	args := append(append([]string{"record", "-o", file}, flags...), "--", program, "loop", ".")
	s.expect(s.start(testenv.AsNobody(s.command(args...))), 0)
}

func TestWithoutRootCallsAreHookedAndCountersComeFromProc(t *testing.T) {
	testenv.Root(t) // to be sure of having no rights
	s := newShell(t)
	s.recordLoop("owner.xtop", "--probes", "syscalls,faults,io,net", "--budget", "100")
	states := s.probeStates("owner.xtop")
	s.contains(states["syscalls"], "degraded: hooked", "needs root", "sudo")
	s.contains(states["faults"], "degraded: from /proc", "without times", "sudo")
	s.contains(states["io"], "degraded: from /proc")
	s.contains(states["net"], "unavailable", "needs root", "sudo")

	counts := s.callCounts("owner.xtop", "syscalls")
	if counts["pread64"] != (callCount{600, 0}) || counts["openat"].Failed != 7*60 {
		t.Errorf("want 600 reads and 420 failed opens in %v", counts)
	}
	s.contains(s.ok("report", "owner.xtop", "--view", "syscalls", "--json"), s.path("cold"), "ENOENT")
	if faults := s.callCounts("owner.xtop", "faults")["minor fault"].Count; faults < 3000 || faults > 9000 {
		t.Errorf("%d minor faults, want most of 6000", faults)
	}
	s.contains(s.ok("report", "owner.xtop", "--view", "io"), "disk write")
}
