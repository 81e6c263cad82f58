package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

func TestOwnProfilerThatHoldsCUPTIIsLeftAlone(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		program := testenv.Converse(t, d.ProfilerCommand(t))
		program.Expect(t, "hold", "10 10")
		tr := startTrace(t, program.PID, true, nil)
		if status := tr.settle(); status.State != recorder.ProbeDegraded || !strings.Contains(status.Cause, "holds CUPTI") || status.Remedy == "" {
			t.Errorf("%+v", status)
		}
		program.Expect(t, "profile", "refused 39") // by itself: it has kept its subscription
		program.Expect(t, "launch 50 1000", "done")
		count(t, program)
		if tr.detach(); tr.calls(spin) != 50 {
			t.Errorf("%d kernels counted, want 50", tr.calls(spin))
		}
	})
}

func TestOwnProfilerWorksDuringAndAfterAnAttachment(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		program := testenv.Converse(t, d.ProfilerCommand(t))
		tr := attach(t, program.PID, true)
		program.Expect(t, "launch 5 1000", "done")
		program.Expect(t, "profile", "10 10")
		testenv.Eventually(t, "the probe to say so", func() bool { return strings.Contains(tr.status().Cause, "holds CUPTI") })
		program.Expect(t, "launch 7 1000", "done")
		tr.detach()
		if timed, counted := len(tr.launches(recorder.LaunchKernel)), tr.calls(spin); timed != 5 || counted != 22 {
			t.Errorf("%d kernels timed and %d counted, want the 5 before the program's profiler started, and all 22", timed, counted)
		}

		tr = attach(t, program.PID, true)
		program.Expect(t, "launch 5 1000", "done")
		tr.awaitKernels(5)
		tr.detach()
		program.Expect(t, "profile", "10 10")
	})
}

func TestForkAfterInjection(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		program := testenv.Converse(t, d.Command())
		tr := attach(t, program.PID, true)
		for range 5 {
			program.Expect(t, "launch 10 1000", "done")
			program.Expect(t, "fork", "7")
		}
		tr.awaitKernels(50)
		count(t, program)
	})
}

func TestSecondXtopIsRefused(t *testing.T) {
	t.Parallel()
	program := testenv.Converse(t, testenv.FakeDriver(t).Command())
	first := attach(t, program.PID, true)
	second := startTrace(t, program.PID, true, nil)
	if status := second.settle(); !strings.Contains(status.Cause, "another xtop") {
		t.Errorf("%+v", status)
	}
	second.detach()
	program.Expect(t, "launch 5 1000", "done")
	first.awaitKernels(5)
}

func TestMissingCUPTICostsOnlyKernelTimes(t *testing.T) {
	d := testenv.FakeDriver(t)
	if err := os.Remove(filepath.Join(d.Dir, "libcupti.so.13")); err != nil {
		t.Fatal(err)
	}
	if len(installedCUPTI(nil)) > 0 {
		t.Skip("needs a GPU-less machine: this one has a real CUPTI")
	}
	program := testenv.Converse(t, d.Command())
	tr := startTrace(t, program.PID, false, nil)
	if status := tr.settle(); status.State != recorder.ProbeDegraded || !strings.Contains(status.Cause, "libcupti not found") || !strings.Contains(status.Remedy, cuptiVariable) {
		t.Errorf("%+v", status)
	}
	if _, err := Check(tr.job.Root); err == nil {
		t.Error("Check finds nothing wrong")
	}
	program.Expect(t, "launch 5 1000", "done")
	if tr.detach(); tr.calls(spin) != 5 {
		t.Errorf("%d kernels counted, want 5", tr.calls(spin))
	}
}

func TestCheckKnowsWhetherThereIsADriver(t *testing.T) {
	_, device := os.Stat("/dev/nvidiactl")
	if detail, err := Check(nil); (err == nil) != (device == nil) {
		t.Errorf("the device: %v; Check: %q, %v", device, detail, err)
	}
}

func TestOnlyRanksThatStartedCUDAGetTheAgent(t *testing.T) {
	t.Parallel()
	d := testenv.FakeDriver(t)
	// The launcher and its sleeper map libcuda and never start it.
	script := `sleep 600 & for rank in 0 1; do (echo "loop 200000"; sleep 600) | "$0" >/dev/null & done; echo ready; wait`
	cmd := exec.Command("/bin/sh", "-c", script, d.Command().Path)
	cmd.Env = slices.Concat(d.Command().Env, []string{"LD_PRELOAD=libcuda.so.1"})
	tr := startTrace(t, testenv.Start(t, cmd).PID, false, nil)
	ranks := map[int]bool{}
	testenv.Eventually(t, "launches of two ranks", func() bool {
		tr.job.Refresh()
		for _, l := range tr.launches(recorder.LaunchKernel) {
			ranks[l.PID] = true
		}
		return len(ranks) == 2
	})
	for _, p := range tr.job.Processes() {
		if hasAgent(t, p) != ranks[p.PID] {
			t.Errorf("pid %d: launches %v, agent %v", p.PID, ranks[p.PID], !ranks[p.PID])
		}
	}
}

func hasAgent(t *testing.T, p *target.Process) bool {
	t.Helper()
	mappings, err := p.Mappings()
	if err != nil {
		t.Fatal(err)
	}
	_, found := mapsLibrary(mappings, "memfd:"+agentName)
	return found
}
