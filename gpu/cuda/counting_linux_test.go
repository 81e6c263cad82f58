package cuda

import (
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func TestCountsAreExactBetweenWindows(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		program := testenv.Converse(t, d.Command())
		tr := attach(t, program.PID, false)
		bursts := 0
		testenv.Eventually(t, "a launch in a short window", func() bool {
			program.Expect(t, "launch 20000 0", "done")
			bursts++
			timed := tr.launches(recorder.LaunchKernel)
			return len(timed) > 0 && timed[len(timed)-1].Weight > 1
		})
		program.Expect(t, "replay 30", "done")
		tr.detach()
		kernels, replays, waits := tr.calls(spin), tr.calls("cuGraphLaunch"), tr.calls("cuStreamSynchronize")
		if kernels != 20000*bursts || replays != 30 || waits < bursts {
			t.Errorf("%d bursts: %d kernels, %d replays, %d waits", bursts, kernels, replays, waits)
		}
		for _, loss := range testenv.EventsOf[*recorder.Loss](&tr.events) {
			t.Errorf("lost %+v", *loss)
		}
	})
}

func TestCountsOnlyKeepsTheAgentOutUntilTimesAreAskedFor(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		program := testenv.Converse(t, d.Command())
		tr := &trace{T: t}
		tr.countsOnly.Store(true)
		if status := tr.start(program.PID, nil).settle(); status.State != recorder.ProbeOK || status.Detail != "counts only" {
			t.Fatalf("%+v", status)
		}
		program.Expect(t, "launch 50 1000", "done")
		testenv.Eventually(t, "50 kernels", func() bool { return tr.calls(spin) == 50 })
		if hasAgent(t, tr.job.Root) {
			t.Error("the agent was loaded")
		}
		tr.countsOnly.Store(false)
		testenv.Eventually(t, "timing", func() bool { return tr.status().Detail == "all timed" })
		program.Expect(t, "launch 5 1000", "done")
		tr.awaitKernels(5)
		if tr.detach(); tr.calls(spin) != 55 {
			t.Errorf("%d kernels, want 55", tr.calls(spin))
		}
	})
}
