package e2e

import (
	"maps"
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
		if got := s.callCounts(file, "syscalls"); len(want) < 10 || !maps.Equal(got, want) {
			t.Errorf("%v:\n  xtop   %v\n  strace %v", command, got, want)
		}
	}
}
