package e2e

import (
	"os/exec"
	"regexp"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func TestTheOwnerSeesWhereAHungProcessWaits(t *testing.T) {
	s := newShell(t)
	pid := s.running(testenv.AsNobody(exec.Command(testenv.Compile(t, "gcc", "waits/stale.c", "-static"))))
	recording := s.expect(s.start(testenv.AsNobody(s.command("record", "--probes", "offcpu", "-d", "300ms", "-o", "hung.xtop", pid))), 0)
	s.contains(recording.stderr.String(), "offcpu degraded", "without wakers", "sudo")

	folded := s.ok("export", "hung.xtop", "--format", "folded", "--weight", "wall")
	if !regexp.MustCompile(`(?m)^_start;.*;main;asleep;.*pause;.*\[sleep\] \d{5,}$`).MatchString(folded) {
		t.Errorf("the stacks are:\n%s", folded)
	}
	var threads struct {
		Rows []struct {
			Wall    time.Duration `json:"wall_ns"`
			Blocked time.Duration `json:"blocked_ns"`
		}
	}
	s.decode(s.ok("report", "hung.xtop", "--view", "threads", "--json"), &threads)
	if len(threads.Rows) != 1 || threads.Rows[0].Blocked < threads.Rows[0].Wall/2 {
		t.Errorf("the threads are %+v", threads.Rows)
	}
	s.contains(s.ok("report", "hung.xtop"), "OFF THE CPU", "asleep")
}
