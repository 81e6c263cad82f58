//go:build vm

package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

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

// workers returns the CPU times of the job's two busy threads.
func workers(p *target.Process) (times [2]time.Duration) {
	tids, _ := p.Threads()
	slices.Sort(tids)
	for i, tid := range tids[1:3] {
		stat, _ := p.Stat(tid)
		times[i] = stat.CPU
	}
	return times
}

func (s shell) awaitWork(p *target.Process, what string) {
	s.Helper()
	before := workers(p)
	testenv.Eventually(s, what, func() bool {
		now := workers(p)
		return min(now[0]-before[0], now[1]-before[1]) > 100*time.Millisecond
	})
}

// onCore keeps a command's threads to a core.
func onCore(core string, cmd *exec.Cmd) *exec.Cmd {
	pinned := exec.Command("taskset", append([]string{"-c", core, cmd.Path}, cmd.Args[1:]...)...)
	cmd.Path, cmd.Args = pinned.Path, pinned.Args
	return cmd
}

// One thread is always in the region and the other never waits, so the other owes the whole debt. They have the second
// core to themselves: under emulation, xtop and this test are neighbours that would starve them.
func TestSchedExt(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	pin := func(cores string) { s.must(exec.Command("taskset", "-acp", cores, strconv.Itoa(os.Getpid())).Run()) }
	pin("0")
	defer pin("0,1")
	pid := s.running(onCore("1", exec.Command(testenv.Compile(s, "gcc", "causal/jobs.c", "-O2", "-pthread"), "apart")))
	job, err := open(pid)
	s.must(err)
	bystander, err := open(s.sleeper())
	s.must(err)
	start := func(file, window string) *run {
		return s.start(s.command("causal", "--backend", "sched-ext", "--probes", "gpu", "--progress", "done", "--region", "slow",
			"--speedup", "50", "--window", window, "-o", file, pid))
	}
	var result query.Causal
	await := func(file, what string, done func() bool) {
		s.awaitCausal(file, what, func(c query.Causal) bool {
			if result = c; done() {
				return true
			}
			time.Sleep(time.Second) // reading the recording takes xtop's core
			return false
		})
	}
	awaitTaken := func(file string) {
		await(file, "the threads to be taken", func() bool {
			if result.Study.Backend == "portable" {
				t.FailNow()
			}
			return underScheduler(job) == 3
		})
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v", result)
		}
	})

	r := start("served.xtop", "4s")
	awaitTaken("served.xtop")
	before := workers(job)
	// The last moments of a window are not served, which matters little in a long one.
	await("served.xtop", "the debt to be served", func() bool {
		return result.Debt > time.Second && (result.Debt-result.Paused).Abs() < result.Debt/20 || result.Study.Backend == "portable"
	})
	after := workers(job)
	debtor, earner := after[0]-before[0], after[1]-before[1]
	t.Logf("owed %v, served %v; the debtor ran for %v, the other for %v", result.Debt, result.Paused, debtor, earner)
	if result.Study.Backend != "sched-ext" || earner-debtor < result.Paused/2 {
		t.FailNow()
	}
	awaitTaken("served.xtop")
	self, err := target.Open(os.Getpid())
	s.must(err)
	if n := underScheduler(bystander) + underScheduler(self); n > 0 {
		t.Errorf("the scheduler has %d threads of other processes", n)
	}

	// Only threads of the normal scheduler get a share of a core beside a hog.
	_ = r.Process.Kill()
	r.wait()
	testenv.Eventually(t, "the normal scheduler", func() bool { return schedulerState() == "disabled" && underScheduler(job) == 0 })
	hog := func() *exec.Cmd {
		cmd := onCore("1", exec.Command("sh", "-c", "echo ready; while :; do :; done"))
		s.running(cmd)
		return cmd
	}
	first := hog()
	s.awaitWork(job, "work beside a hog after kill -9")
	s.must(first.Process.Kill())
	s.must(exec.Command("chrt", "--all-tasks", "--other", "--pid", "0", pid).Run())

	r = start("starved.xtop", "100ms")
	awaitTaken("starved.xtop")
	hog()
	await("starved.xtop", "the fall-back", func() bool {
		return result.Study.Backend == "portable" && strings.Contains(strings.Join(result.Study.Warnings, " "), "starved the target")
	})
	s.awaitWork(job, "work beside the hog")
	if attributes, err := unix.SchedGetAttr(job.PID, 0); err != nil || attributes.Policy != unix.SCHED_NORMAL || schedulerState() != "disabled" {
		t.Errorf("the scheduler is %s, and the job has %+v (%v)", schedulerState(), attributes, err)
	}
	_ = r.Process.Signal(syscall.SIGINT)
	r.wait()
}
