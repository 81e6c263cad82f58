package ui

import (
	"testing"
	"time"

	"xtop/recorder"
)

// newWaiting is a second in which one thread runs and waits for a lock, and another does nothing.
func newWaiting(t *testing.T) *script {
	job := newScript(t, "toy")
	start := job.now()
	job.Emit(&recorder.ProbeStatus{Time: start, Name: "offcpu", State: recorder.ProbeOK})
	job.sample(rootPID, rootPID, 20, "main;compute")
	job.pass(time.Second)
	job.Emit(&recorder.Wait{
		Time: start, PID: rootPID, TID: rootPID, Blocked: 600 * time.Millisecond, Runnable: 200 * time.Millisecond,
		Reason: recorder.WaitLock, Waker: recorder.Actor{TID: 9, Name: "writer"}, Holder: recorder.Actor{TID: 8, Name: "gcc"},
		Stack: job.stack("main;acquire"),
	})
	job.Emit(&recorder.ThreadTimes{
		Time: job.now(), PID: rootPID, TID: rootPID, Switches: 1,
		Running: 200 * time.Millisecond, Runnable: 200 * time.Millisecond, Blocked: 600 * time.Millisecond,
	})
	job.Emit(&recorder.Wait{Time: start, PID: rootPID, TID: rootPID + 1, Blocked: time.Second, Reason: recorder.WaitSleep, Stack: job.stack("janitor")})
	job.Emit(&recorder.ThreadTimes{Time: job.now(), PID: rootPID, TID: rootPID + 1, Blocked: time.Second})
	return job
}

func TestOffCPUAndWallTime(t *testing.T) {
	s := show(t, 120, 24, Config{Session: newWaiting(t).replay(), Color: "none"}).want("compute", "v off-CPU time", "not acquire")
	s.press("v").want("800 ms of off-CPU time", bar("|[lock]", 90), "[woken by writer]", "[core held by gcc]", "not compute",
		"lock 75.0%  runnable 25.0%", "1 idle thread hidden", "u show idle", "not janitor")
	s.press("u").want("1.8 s of off-CPU time", "janitor", "[sleep]", "u hide idle", "not hidden")
	s.press("u", "v").want("1.0 s of wall time", bar("|compute", 24), "lock 60.0%  running 20.0%")
	s.press("2").want("TIME", "thread 9", "600 ms", "[woken by writer]", "lock 60.0%")
	s.press("v").want("20 samples")
}
