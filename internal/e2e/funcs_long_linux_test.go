//go:build long

package e2e

import (
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func TestLongAFunctionTooHotToCountGoesToWindows(t *testing.T) {
	s := newShell(t)
	pid, proceed := s.waiting(s.caller(), "hot")
	r := s.start(s.command("record", "-o", "r.xtop", "--probes", "funcs", "--func", "tick", pid))
	s.awaitProbe("funcs")
	proceed()
	testenv.Eventually(t, "an estimate", func() bool {
		time.Sleep(500 * time.Millisecond)
		return s.timed("r.xtop")["tick"].Estimated
	})
	_ = r.Process.Signal(syscall.SIGINT)
	s.contains(s.expect(r, 0).stderr.String(), "too hot to count within the budget", "tick: about ")
	if tick := s.timed("r.xtop")["tick"]; tick.Unreturned != 0 || tick.P50 == 0 || !alive(pid) {
		t.Errorf("%+v", tick)
	}
}
