package e2e

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

func TestWatchpointsOfTheOwnerGoWithXtop(t *testing.T) {
	s := newShell(t)
	program := testenv.Converse(t, testenv.AsNobody(exec.Command(testenv.Compile(t, "gcc", "watch/variables.c", "-O2", "-g", "-static", "-pthread"))))
	pid, four := strconv.Itoa(program.PID), strings.Fields("--watch spare[0] --watch spare[1] --watch spare[2] --watch counter")
	record := func(file string) *run {
		r := s.start(testenv.AsNobody(s.command(append([]string{"record", "-o", file, "--probes", "cpu", "--no-inject", "--poll", "stats.load", pid}, four...)...)))
		testenv.Eventually(t, "four watchpoints", func() bool {
			text, _ := s.command("report", file, "--view", "summary").Output()
			return strings.Contains(string(text), "watch ok (4 variables)")
		})
		return r
	}
	killed := record("killed.xtop")
	_ = killed.Process.Kill()
	killed.wait()

	// All four registers are free again.
	r := record("a.xtop")
	program.Ask(t, "write 10")
	_ = r.Process.Signal(syscall.SIGTERM)
	s.expect(r, 0)
	s.contains(s.ok("export", "a.xtop", "--format", "folded", "--weight", "watch"), "[writes of counter];", ";rounds;often 30\n", ";rounds;seldom 10\n")
	s.contains(s.ok("report", "a.xtop", "--json"), `"name":"counter","access":"writes","hits":30,"share":0.75,"estimated":false`, `"name":"stats.load","type":"float"`, `"last":2.25`)

	s.refuses(s.command(append([]string{"record", "--watch", "spare[3]", pid}, four...)...), 2, "only 4 watchpoints", "--poll")
	s.refuses(s.command("record", "--watch", "counter", "--watch", "counter,w", pid), 2, "a second time")
	s.refuses(s.command("record", "--poll", "counter,i32", "--poll", "counter,i64", pid), 2, "a second time")
	s.contains(s.expect(s.start(s.command("record", "-o", "b.xtop", "-d", "10ms", "--probes", "cpu", "--poll", "stats.lod", pid)), 1).stderr.String(), "stats has no field lod")
}
