package e2e

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
)

type launchRow struct {
	Name, Kind   string
	Count, Timed int
	Estimated    bool
	APIP50       *time.Duration `json:"api_p50_ns"`
	RunP50       *time.Duration `json:"run_p50_ns"`
}

func (s shell) launchRows(file string) []launchRow {
	s.Helper()
	var view struct{ Rows []launchRow }
	s.decode(s.ok("report", file, "--view", "launches", "--json"), &view)
	return view.Rows
}

// expectKernel checks that the recording has exactly count launches of the named kernel, all timed.
func (s shell) expectKernel(file, name string, count int) {
	s.Helper()
	if !slices.ContainsFunc(s.launchRows(file), func(row launchRow) bool {
		return row.Name == name && row.Count == count && row.Timed == count && !row.Estimated && row.APIP50 != nil && row.RunP50 != nil
	}) {
		s.Errorf("want %d timed launches of %s in:\n%s", count, name, s.ok("report", file))
	}
}

func (s shell) cudaStatus(file string) (status recorder.ProbeStatus) {
	recorded, err := query.Open(s.path(file))
	if err != nil {
		return status
	}
	defer recorded.Close() //nolint:errcheck // only read
	for _, probe := range recorded.Overview().Probes {
		if probe.Name == "cuda" {
			status = recorder.ProbeStatus{State: probe.State, Cause: probe.Cause}
		}
	}
	return status
}

// recordKernels records pid while during runs, from the moment when its launches are timed.
func (s shell) recordKernels(file string, pid int, during func()) {
	s.Helper()
	s.recordLaunches("full", file, pid, during)
}

func (s shell) recordLaunches(detail, file string, pid int, during func()) {
	s.Helper()
	r := s.start(s.command("record", "--gpu-detail", detail, "-o", file, strconv.Itoa(pid)))
	s.awaitCUDA(file)
	during()
	_ = r.Process.Signal(syscall.SIGINT)
	s.expect(r, 0)
}

func (s shell) awaitCUDA(file string) {
	s.Helper()
	testenv.Eventually(s, "the CUDA probe to start", func() bool {
		status := s.cudaStatus(file)
		if status.State == recorder.ProbeUnavailable {
			s.Fatal(status.Cause)
		}
		return status.State == recorder.ProbeOK
	})
}

func TestRecordTimesAStartedCUDAProgram(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		s := newShell(t)
		program := d.Command()
		cmd := s.command("record", "-o", "run.xtop", "--", program.Path)
		cmd.Env = append(program.Env, cmd.Env...)
		started := testenv.Converse(t, cmd)
		s.awaitCUDA("run.xtop")
		started.Expect(t, "launch 40 100000", "done")
		started.End()
		testenv.Eventually(t, "xtop to end with its command", func() bool { return !alive(strconv.Itoa(started.PID)) })
		s.expectKernel("run.xtop", "spin", 40)
		s.contains(s.ok("export", "run.xtop", "--format", "folded", "--weight", "gpu"), "launch_many;launch_one;cuLaunchKernel;spin ")
	})
}

func TestLaunchesThatWentUnseenAreNeverShownAsAnExactCount(t *testing.T) {
	t.Parallel()
	for detail, miss := range map[string]func(shell, *run, *testenv.Dialogue){
		"auto": func(s shell, _ *run, program *testenv.Dialogue) { program.Expect(s, "launch 100000 0", "done") },
		"full": func(s shell, xtop *run, program *testenv.Dialogue) {
			program.Expect(s, "launch 10 0", "done")
			_ = xtop.Process.Signal(syscall.SIGSTOP)
			testenv.Eventually(s, "the lease to lapse", func() bool { return program.Ask(s, "tracing") == "0" })
			_ = xtop.Process.Signal(syscall.SIGCONT)
			testenv.Eventually(s, "tracing to resume", func() bool { return program.Ask(s, "tracing") != "0" })
		},
	} {
		t.Run(detail, func(t *testing.T) {
			s := newShell(t)
			program := testenv.Converse(t, testenv.FakeDriver(t).Command())
			r := s.start(s.command("record", "--gpu-detail", detail, "-o", "gap.xtop", strconv.Itoa(program.PID)))
			s.awaitCUDA("gap.xtop")
			miss(s, r, program)
			_ = r.Process.Signal(syscall.SIGINT)
			s.expect(r, 0)
			var sum struct {
				Estimated bool `json:"launches_estimated"`
			}
			text := s.ok("report", "gap.xtop")
			if s.decode(s.ok("report", "gap.xtop", "--view", "summary", "--json"), &sum); !sum.Estimated || strings.Contains(text, "100.0% timed") {
				t.Error(text)
			}
		})
	}
}

func TestStrippedProgramHasItsKernelsNamed(t *testing.T) {
	s := newShell(t)
	cmd := testenv.FakeDriver(t).Command()
	if text, err := exec.Command(testenv.Tool(t, "strip"), cmd.Path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	program := testenv.Converse(t, cmd)
	s.recordKernels("s.xtop", program.PID, func() { program.Expect(t, "launch 50 1000", "done") })
	s.expectKernel("s.xtop", "spin", 50)
}

func TestStrippedNvccProgramWithAStaticRuntime(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "nvcc", "gpu/saxpy.cu", "-cudart=static", "-Xlinker=-s")))
	s.recordKernels("s.xtop", program.PID, func() { program.Expect(t, "go", "cudaSuccess") })
	s.expectKernel("s.xtop", "saxpy<float>", 50)
}

func TestTritonKernelAndTheJobsOwnTorchProfiler(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	job := s.torchJob()
	profile := func() {
		job.Expect(t, "profile", "null")
		job.Ask(t, "step tiny")
		s.contains(job.Ask(t, "kernels"), "[5000, ")
	}
	job.Ask(t, "step tiny")
	s.recordKernels("job.xtop", job.PID, func() {
		job.Expect(t, "triton 50", "50.0")
		profile()
	})
	s.expectKernel("job.xtop", "add_one", 50)
	s.contains(s.cudaStatus("job.xtop").Cause, "holds CUPTI")
	s.contains(s.ok("export", "job.xtop", "--format", "folded", "--weight", "gpu"), "triton_add.py:")
	profile()
}
