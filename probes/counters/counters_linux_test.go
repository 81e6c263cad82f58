package counters

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// collectFrom runs the probe on a busy program until it has a reading or has given up.
func collectFrom(t *testing.T, events [members]event) (status *recorder.ProbeStatus, readings map[recorder.Metric]int64) {
	t.Helper()
	t.Parallel()
	testenv.Root(t)
	job, err := target.NewJob(testenv.Start(t, exec.Command("sh", "-c", "echo ready; while :; do :; done")).PID)
	if err != nil {
		t.Fatal(err)
	}
	var sink testenv.Events
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, Config{Job: job, Sink: &sink}, events) }()
	testenv.Eventually(t, "a reading", func() bool { return len(ended) > 0 || len(testenv.EventsOf[*recorder.Reading](&sink)) > 0 })
	cancel()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	readings = map[recorder.Metric]int64{}
	for _, r := range testenv.EventsOf[*recorder.Reading](&sink) {
		readings[r.Metric] = r.Value
	}
	return testenv.EventsOf[*recorder.ProbeStatus](&sink)[0], readings
}

// Two clocks stand in for cycles and instructions, so the answer is known on any machine.
func TestRatioOfTwoClocksIsOne(t *testing.T) {
	clock := event{unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_TASK_CLOCK}
	status, readings := collectFrom(t, [members]event{clock, clock, {unix.PERF_TYPE_SOFTWARE, 1 << 20}})
	if ipc := readings[recorder.JobIPC]; status.State != recorder.ProbeOK || ipc < 950 || ipc > 1050 || len(readings) != 1 {
		t.Errorf("the status is %+v and the readings %v, want a ratio of 1000 and no misses", status, readings)
	}
}

func TestHardwareGivesReadingsOrACause(t *testing.T) {
	status, readings := collectFrom(t, hardware)
	t.Logf("%+v %v", status, readings)
	if _, err := Check(nil); err != nil {
		if status.State != recorder.ProbeOff || status.Cause == "" || len(readings) > 0 {
			t.Fail()
		}
	} else if ipc := readings[recorder.JobIPC]; ipc < 200 || ipc > 8000 {
		t.Fail()
	}
}

func TestWindowShrinksWithSwitches(t *testing.T) {
	for switches, want := range map[int64]time.Duration{10: longestWindow, 9999: 10 * time.Millisecond, 200_000: shortestWindow} {
		if got := window([]activity{{ran: time.Second, switches: switches}}, 0.001); got.Round(time.Microsecond) != want {
			t.Errorf("%d switches: %v, want %v", switches, got, want)
		}
	}
}
