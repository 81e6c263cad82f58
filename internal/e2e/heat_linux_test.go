package e2e

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

func TestHeatByMappingAndByAllocation(t *testing.T) {
	s := newShell(t)
	program := testenv.Converse(t, testenv.AsNobody(exec.Command(testenv.Compile(t, "gcc", "heat/hot.c", "-O2", "-pthread"), "32", "0")))
	r := s.start(testenv.AsNobody(s.command("record", "-o", "a.xtop", "--probes", "heat,memory", "--heat-source", "referenced", strconv.Itoa(program.PID))))
	await := func(view, text string) {
		testenv.Eventually(t, text, func() bool {
			out, _ := s.command("report", "a.xtop", "--view", view).Output()
			return strings.Contains(string(out), text)
		})
	}
	await("summary", "memory ok")
	program.Ask(t, "allocate")
	await("heat", "allocate_cold")
	_ = r.Process.Signal(syscall.SIGTERM)
	s.expect(r, 0)

	s.contains(s.ok("report", "a.xtop", "--view", "heat"), "totals per mapping, not located", "far memory", "on node")
	s.contains(s.ok("export", "a.xtop", "--format", "folded", "--weight", "cold"), "[anonymous] ")
	type row struct {
		Start     string
		Located   bool
		Untouched int64 `json:"untouched_bytes"`
	}
	var view struct{ Rows []row }
	s.decode(s.ok("report", "a.xtop", "--view", "heat", "--json"), &view)
	if want := (row{Start: program.Ask(t, "where"), Untouched: 32 << 20}); !slices.Contains(view.Rows, want) {
		t.Errorf("got %+v, want %+v among them", view.Rows, want)
	}
}
