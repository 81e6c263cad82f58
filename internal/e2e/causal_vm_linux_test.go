//go:build vm

package e2e

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder/query"
)

func schedulerState() string {
	text, _ := os.ReadFile("/sys/kernel/sched_ext/state")
	return strings.TrimSpace(string(text))
}

// underScheduler counts the threads of a process that the sched_ext scheduler has.
func underScheduler(p *target.Process) (n int) {
	tids, _ := p.Threads()
	for _, tid := range tids {
		text, _ := os.ReadFile(p.Path("task/" + strconv.Itoa(tid) + "/sched"))
		if _, value, _ := strings.Cut(string(text), "ext.enabled"); strings.HasPrefix(strings.TrimLeft(value, " :"), "1") {
			n++
		}
	}
	return n
}

func (s shell) awaitWork(p *target.Process, what string) {
	s.Helper()
	tids, _ := p.Threads()
	for _, tid := range tids[1:] {
		before, _ := p.Stat(tid)
		testenv.Eventually(s, what, func() bool {
			now, _ := p.Stat(tid)
			return now.CPU > before.CPU+100*time.Millisecond
		})
	}
}

// One thread is always in the region and the other never waits, so the other owes the whole debt.
func TestSchedExt(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	pid := s.running(exec.Command(testenv.Compile(s, "gcc", "causal/jobs.c", "-O2", "-pthread"), "apart"))
	job, err := open(pid)
	s.must(err)
	bystander, err := open(s.sleeper())
	s.must(err)
	start := func(file string) *run {
		return s.start(s.command("causal", "--backend", "sched-ext", "--probes", "gpu", "--progress", "done", "--region", "slow",
			"--speedup", "50", "--window", "1s", "-o", file, pid))
	}
	taken := func() bool { return underScheduler(job) == 3 }

	r := start("served.xtop")
	var result query.Causal
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v\n%s", result, &r.stderr)
		}
	})
	s.awaitCausal("served.xtop", "experiments", func(c query.Causal) bool {
		result = c
		time.Sleep(time.Second) // this test is a neighbour that the scheduler must yield to
		return c.Experiments >= 1 || strings.Contains(strings.Join(c.Study.Warnings, " "), "in place of")
	})
	t.Logf("owed %v, served %v", result.Debt, result.Paused)
	if result.Study.Backend != "sched-ext" || result.Debt < 200*time.Millisecond || (result.Debt-result.Paused).Abs() > result.Debt/20 {
		t.Fatalf("%+v", result)
	}
	testenv.Eventually(t, "the threads to be taken", taken)
	self, err := target.Open(os.Getpid())
	s.must(err)
	if n := underScheduler(bystander) + underScheduler(self); n > 0 {
		t.Errorf("the scheduler has %d threads of other processes", n)
	}
	_ = r.Process.Kill()
	r.wait()
	testenv.Eventually(t, "the normal scheduler", func() bool { return schedulerState() == "disabled" && underScheduler(job) == 0 })
	s.awaitWork(job, "work after kill -9")

	r = start("starved.xtop")
	testenv.Eventually(t, "the threads to be taken again", taken)
	for cpu := range 2 {
		s.running(exec.Command("taskset", "-c", strconv.Itoa(cpu), "sh", "-c", "echo ready; while :; do :; done"))
	}
	s.awaitWork(job, "work beside the hogs")
	s.awaitCausal("starved.xtop", "the fall-back", func(c query.Causal) bool {
		return c.Study.Backend == "portable" && strings.Contains(strings.Join(c.Study.Warnings, " "), "starved the target")
	})
	if state := schedulerState(); state != "disabled" {
		t.Errorf("the scheduler is %s", state)
	}
	_ = r.Process.Signal(syscall.SIGINT)
	r.wait()
}
