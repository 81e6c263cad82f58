package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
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

// warpReport is what report --view warps --json prints.
type warpReport struct {
	Rows []struct {
		Kernel                  string
		Launch, SM, Block, Warp int
		Start                   time.Duration `json:"start_ns"`
		End                     time.Duration `json:"end_ns"`
	}
	Launches []warpLaunch
	Unprobed []struct{ Kernel, Cause, Remedy string }
}

type warpLaunch struct {
	Kernel, Verdict, Meaning string
	Launch, Warps, Lost      int
	InGraph                  bool          `json:"in_graph"`
	Span                     time.Duration `json:"span_ns"`
	TailSMs                  int           `json:"tail_sms"`
}

// warps also checks that every launched warp is there, once.
func (s shell) warps(file string) (report warpReport) {
	s.Helper()
	s.decode(s.ok("report", file, "--view", "warps", "--json"), &report)
	seen, counts := map[[3]int]bool{}, map[int]int{}
	for _, row := range report.Rows {
		key := [3]int{row.Launch, row.Block, row.Warp}
		if seen[key] || row.Start < 0 || row.End < row.Start {
			s.Fatalf("a warp is there twice, or ends before it starts: %+v", row)
		}
		seen[key] = true
		counts[row.Launch]++
	}
	for _, l := range report.Launches {
		if l.Lost != 0 || counts[l.Launch] != l.Warps {
			s.Errorf("%d rows for %+v", counts[l.Launch], l)
		}
	}
	return report
}

// some fails the test unless one of a kernel's timelines passes. On a shared GPU, others may hold another's time slice.
func (s shell) some(report warpReport, kernel string, passes func(warpLaunch) bool) {
	s.Helper()
	own := slices.DeleteFunc(slices.Clone(report.Launches), func(l warpLaunch) bool { return l.Kernel != kernel })
	if !slices.ContainsFunc(own, passes) {
		s.Errorf("%s has not the timeline that was planted: %+v", kernel, own)
	}
}

// awaitWarps waits for that many timelines of each kernel; with 0, for its refusal.
func (s shell) awaitWarps(file string, count int, kernels ...string) {
	s.Helper()
	var statuses []recorder.WarpStatus
	var missing []string
	for limit := time.Now().Add(30 * time.Second); time.Now().Before(limit); time.Sleep(50 * time.Millisecond) {
		recorded, err := query.Open(s.path(file))
		if err != nil {
			continue
		}
		o, counts := recorded.Overview(), map[string]int{}
		for _, l := range recorded.WarpLaunches(query.Filter{}) {
			counts[l.Kernel]++
		}
		_ = recorded.Close()
		statuses, missing = o.WarpStatuses, slices.DeleteFunc(slices.Clone(kernels), func(kernel string) bool {
			refused := func(w recorder.WarpStatus) bool { return w.Kernel == kernel && w.State == recorder.ProbeUnavailable }
			return counts[kernel] >= max(count, 1) || count == 0 && slices.ContainsFunc(o.WarpStatuses, refused)
		})
		if len(missing) == 0 {
			return
		}
	}
	s.Fatalf("no timelines of %q in %s, which has %+v", missing, file, statuses)
}

func (s shell) recordWarps(file, pattern string, pid int) *run {
	return s.start(s.command("record", "--probes", "cuda", "--budget", "50", "--warps", pattern, "-o", file, strconv.Itoa(pid)))
}

func (s shell) interrupt(r *run) {
	s.Helper()
	_ = r.Process.Signal(syscall.SIGINT)
	s.expect(r, 0)
}

// planted builds testdata/gpu/planted.cu with machine code only.
func (s shell) planted(flags ...string) string {
	return testenv.Compile(s, "nvcc", "gpu/planted.cu", append(flags, "-gencode=arch=compute_90,code=sm_90")...)
}

func plantedStatus(t *testing.T, program *testenv.Dialogue) (rounds, probed int) {
	t.Helper()
	answer := program.Ask(t, "status")
	if _, err := fmt.Sscan(answer, &rounds, &probed); err != nil {
		t.Fatal(answer)
	}
	return rounds, probed
}

func TestPlantedKernelsShowAsSuchAndKeepTheirResults(t *testing.T) {
	testenv.GPU(t)
	t.Parallel()
	for name, flags := range map[string][]string{"whole": nil, "relocatable": {"-rdc=true"}} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			program := testenv.Converse(t, exec.Command(s.planted(flags...)))
			r := s.recordWarps("p.xtop", ".", program.PID)
			s.awaitWarps("p.xtop", 8, "even", "slow_block", "uneven", "variables", "reader", "leaving", "clustered", "cooperative", "reshaped")
			program.Ask(t, "graph")
			s.awaitWarps("p.xtop", 2, "new_node", "captured")
			s.interrupt(r)
			if _, probed := plantedStatus(t, program); probed < 8 {
				t.Errorf("the program saw %d probed launches", probed)
			}

			report := s.warps("p.xtop")
			s.some(report, "even", func(l warpLaunch) bool {
				return l.Verdict == "even" && l.Span >= 60*time.Microsecond && l.Span < 65*time.Microsecond
			})
			s.some(report, "slow_block", func(l warpLaunch) bool {
				return l.Verdict == "slow block" && l.TailSMs == 1 && strings.HasPrefix(l.Meaning, "Block (17,0,0) takes")
			})
			s.some(report, "uneven", func(l warpLaunch) bool { return l.Verdict == "imbalance" && l.TailSMs == 12 })
			s.some(report, "new_node", func(l warpLaunch) bool { return l.InGraph })
		})
	}
}

func TestGraphsAreProbedFromTheStartAndRefusedLater(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	path := s.planted()
	program := testenv.Converse(t, exec.Command(path))
	r := s.recordWarps("late.xtop", "old_node", program.PID)
	s.awaitWarps("late.xtop", 0, "/old_node/")
	s.interrupt(r)
	s.contains(s.ok("report", "late.xtop", "--view", "warps"), "CUDA graph", "xtop run --warps")
	program.End()

	cmd := s.command("record", "--probes", "cuda", "--warps", "old_node", "-o", "run.xtop", "--", path, "wait")
	started := testenv.Converse(t, cmd)
	s.awaitCUDA("run.xtop")
	started.Expect(t, "go", "ready")
	s.awaitWarps("run.xtop", 2, "old_node")
	plantedStatus(t, started)
	started.End()
	testenv.Eventually(t, "xtop to end with its command", func() bool { return !alive(strconv.Itoa(started.PID)) })
	s.some(s.warps("run.xtop"), "old_node", func(l warpLaunch) bool { return l.InGraph && l.Warps == 8 })
}

func TestAJobRunsOnItsOwnKernelsAfterXtopIsKilled(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	program := testenv.Converse(t, exec.Command(s.planted()))
	for round := range 12 {
		_, before := plantedStatus(t, program)
		r := s.recordWarps(fmt.Sprint(round, ".xtop"), ".", program.PID)
		if round%3 == 0 {
			testenv.Eventually(t, "a probed launch", func() bool { _, probed := plantedStatus(t, program); return probed > before })
		}
		time.Sleep(time.Duration(round) * 37 * time.Millisecond) // into the loading of copies, too
		_ = r.Process.Kill()
		r.wait()
	}
	time.Sleep(2 * time.Second) // the promise
	rounds, before := plantedStatus(t, program)
	testenv.Eventually(t, "more rounds", func() bool { now, _ := plantedStatus(t, program); return now > rounds+100 })
	if _, probed := plantedStatus(t, program); probed != before {
		t.Errorf("%d more probed launches", probed-before)
	}
}

func TestCopiesNeverHangKernelsThatWaitForLaterLaunches(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "nvcc", "gpu/waiting.cu", "-gencode=arch=compute_90,code=sm_90")))
	longestRound := func() int {
		start, longest := plantedStatus(t, program)
		testenv.Eventually(t, "more rounds", func() bool {
			rounds, lately := plantedStatus(t, program)
			longest = max(longest, lately)
			return rounds > start+30
		})
		return longest
	}
	check := func(when string) {
		if longest := longestRound(); longest >= 3000 {
			t.Errorf("%s, a kernel gave up waiting, in a round of %d ms", when, longest)
		}
	}
	r := s.start(s.command("record", "--probes", "cuda", "-o", "plain.xtop", strconv.Itoa(program.PID)))
	s.awaitCUDA("plain.xtop")
	t.Logf("as CUPTI started, which is known to block launches (docs/cuda.md), a round took %d ms", longestRound())
	s.interrupt(r)
	check("as CUPTI stops")
	for round := range 3 {
		file := fmt.Sprint(round, ".xtop")
		r := s.recordWarps(file, ".", program.PID)
		s.awaitWarps(file, 1, "send", "receive")
		check("as copies are loaded")
		s.interrupt(r)
		check("as they are released")
	}

	r = s.recordWarps("killed.xtop", "send", program.PID)
	s.awaitWarps("killed.xtop", 1, "send")
	check("as a copy is loaded")
	program.Ask(t, "stay")
	_ = r.Process.Kill()
	r.wait()
	r = s.recordWarps("stay.xtop", "send", program.PID)
	s.awaitWarps("stay.xtop", 0, "send")
	s.interrupt(r)
	check("beside a persistent kernel")
	program.Ask(t, "go")
}

func TestWarpsOfCuBLASAndCuDNNUnderRun(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	want := s.torchJob().Ask(t, "closed 1")
	cmd := s.command("record", "--probes", "cuda", "--budget", "50", "--warps", "nvjet|cudnn|softmax_warp", "-o", "job.xtop",
		"--", testenv.Tool(t, "python3"), testenv.Path(t, "testdata/gpu/job.py"))
	cmd.Env = append(os.Environ(), cmd.Env...)
	job := testenv.Converse(t, cmd)
	testenv.Eventually(t, "a timeline of each", func() bool {
		job.Expect(t, "closed 200", want)
		text := s.ok("report", "job.xtop", "--view", "warps")
		return !slices.ContainsFunc([]string{"nvjet", "cudnn", "softmax_warp"}, func(kernel string) bool {
			return !regexp.MustCompile(kernel + `.*\n.*\n  launch `).MatchString(text)
		})
	})
	job.Expect(t, "closed 200", want)
	job.End()
	s.warps("job.xtop")
	t.Log(s.ok("report", "job.xtop", "--view", "warps"))
}

func TestWarpsOfTritonAndPyTorchKernels(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	job := s.torchJob()
	job.Expect(t, "triton 1", "1.0")
	r := s.recordWarps("job.xtop", "add_one|CUDAFunctorOnSelf_add", job.PID)
	testenv.Eventually(t, "a timeline of each", func() bool {
		job.Expect(t, "triton 2000", "2000.0")
		job.Ask(t, "step tiny")
		text := s.ok("report", "job.xtop", "--view", "warps")
		return strings.Count(text, "With only 1 block") == 2
	})
	s.interrupt(r)
	s.some(s.warps("job.xtop"), "add_one", func(l warpLaunch) bool { return l.Warps == 4 })
}

func (s shell) torchJob() *testenv.Dialogue {
	python := testenv.Tool(s, "python3")
	if exec.Command(python, "-c", "import importlib.util as u; assert u.find_spec('torch') and u.find_spec('triton')").Run() != nil {
		s.Skip("needs a GPU with PyTorch and Triton")
	}
	cmd := exec.Command(python, testenv.Path(s, "testdata/gpu/job.py"))
	cmd.Env = append(os.Environ(), "TRITON_CACHE_DIR="+s.dir)
	return testenv.Converse(s, cmd)
}
