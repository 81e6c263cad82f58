package cputime

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func TestCostFollowsBusyThreads(t *testing.T) {
	cmd := exec.Command(testenv.Compile(t, "gcc", "cpu/awkward.c", "-O2", "-pthread"), "idle-threads")
	cmd.Stdin = strings.NewReader("x")
	p, err := target.Open(testenv.Start(t, cmd).PID)
	if err != nil {
		t.Fatal(err)
	}
	tracker := NewTracker(p)
	var busy []*Thread
	testenv.Eventually(t, "one busy thread", func() bool {
		busy, _ = tracker.Poll(time.Now())
		return len(busy) == 1 && busy[0].Owed > 50*time.Millisecond
	})

	thread := busy[0]
	owed, total, reads, polls := thread.Owed, tracker.Total(), tracker.reads, 0
	testenv.Eventually(t, "CPU time", func() bool {
		polls++
		if _, missed := tracker.Poll(time.Now()); missed > 0 {
			t.Errorf("missed %v of threads that all live", missed)
		}
		return polls >= 30 && tracker.Total()-total > 300*time.Millisecond
	})
	// Reading all 202 at each poll would be thousands.
	if reads = tracker.reads - reads; reads > polls+2*202 {
		t.Errorf("%d polls read %d threads", polls, reads)
	}
	if got, want := thread.Owed-owed, tracker.Total()-total; (got - want).Abs() > want/4 {
		t.Errorf("the busy thread is owed %v of %v", got, want)
	}
}
