//go:build vm

package e2e

import (
	"fmt"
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
	// The job has a core to itself, however long xtop and this test compute.
	pin := func(cores string) { s.must(exec.Command("taskset", "-a", "-p", "-c", cores, strconv.Itoa(os.Getpid())).Run()) }
	pin("0")
	defer pin("0,1")
	start := func(file string) *run {
		return s.start(s.command("causal", "--backend", "sched-ext", "--probes", "gpu", "--progress", "done", "--region", "slow",
			"--speedup", "50", "--window", "1s", "-o", file, pid))
	}
	taken := func() bool { return underScheduler(job) == 3 }

	// An emulated guest is so slow that its own kernel can starve the job, whereupon xtop rightly backs out.
	const tries = 4
	var r *run
	var result query.Causal
	for try := 1; ; try++ {
		file := fmt.Sprintf("served%d.xtop", try)
		r = start(file)
		s.awaitCausal(file, "experiments", func(c query.Causal) bool {
			if result = c; c.Experiments >= 1 || strings.Contains(strings.Join(c.Study.Warnings, " "), "in place of") {
				return true
			}
			time.Sleep(time.Second)
			return false
		})
		testenv.Eventually(t, "the threads to be taken or given up", func() bool { return taken() || schedulerState() == "disabled" })
		if result.Study.Backend == "sched-ext" && schedulerState() != "disabled" {
			break
		}
		_ = r.Process.Signal(syscall.SIGINT)
		if r.wait(); try == tries {
			t.Fatalf("%+v\n%s", result, &r.stderr)
		}
	}
	t.Logf("owed %v, served %v", result.Debt, result.Paused)
	if result.Debt < 200*time.Millisecond || (result.Debt-result.Paused).Abs() > result.Debt/20 {
		t.Fatalf("%+v", result)
	}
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
