package procs

import (
	"context"
	"maps"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

type watch struct {
	*Watcher
	events    *testenv.Events
	forgotten chan int
	ended     chan struct{}
}

func startWatch(t *testing.T, pid int, rootStatus func() int) watch {
	t.Helper()
	job, err := target.NewJob(pid)
	if err != nil {
		t.Fatal(err)
	}
	w := watch{events: &testenv.Events{}, forgotten: make(chan int, 100), ended: make(chan struct{})}
	w.Watcher = New(Config{Job: job, Sink: w.events, Forget: func(pid int) { w.forgotten <- pid }, RootStatus: rootStatus})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(w.ended)
		w.Run(ctx)
	}()
	t.Cleanup(func() {
		cancel()
		<-w.ended
	})
	return w
}

func (w watch) processes() map[int]*recorder.Process {
	latest := map[int]*recorder.Process{}
	for _, p := range testenv.EventsOf[*recorder.Process](w.events) {
		latest[p.PID] = p
	}
	return latest
}

func (w watch) hasReading(metric recorder.Metric, least int64) bool {
	return slices.ContainsFunc(testenv.EventsOf[*recorder.Reading](w.events), func(r *recorder.Reading) bool {
		return r.Metric == metric && r.Value >= least
	})
}

func TestRanksWorkersAndUsage(t *testing.T) {
	t.Parallel()
	launcher := testenv.Start(t, exec.Command(testenv.Compile(t, "gcc", "job/launcher.c", "-pthread")))
	w := startWatch(t, launcher.PID, nil)

	testenv.Eventually(t, "a launcher, and two processes of each rank", func() bool {
		ranks := map[int]int{}
		for _, p := range w.processes() {
			ranks[p.Rank]++
		}
		return maps.Equal(ranks, map[int]int{recorder.NoRank: 1, 0: 2, 1: 2})
	})
	testenv.Eventually(t, "all four readings", func() bool {
		return w.hasReading(recorder.JobCPU, 5) && w.hasReading(recorder.JobRSS, 1<<20) &&
			w.hasReading(recorder.SelfCPU, 0) && w.hasReading(recorder.SelfRSS, 1<<20)
	})
	if w.hasReading(recorder.JobCPU, 450) {
		t.Error("four spinning threads were said to use more than four cores")
	}
}

func TestShortLivedChildrenCount(t *testing.T) {
	t.Parallel()
	// Each child takes a few milliseconds, so hardly any is alive at two readings, and the shell itself only waits.
	root := testenv.Start(t, exec.Command("sh", "-c", `echo ready; while :; do (i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done); done`))
	w := startWatch(t, root.PID, nil)
	testenv.Eventually(t, "their CPU time", func() bool { return w.hasReading(recorder.JobCPU, 8) })
}

func TestAChildCountsOnce(t *testing.T) {
	const s = time.Second
	parent, child := &member{}, &member{parent: 1}
	w := Watcher{members: map[int]*member{1: parent, 2: child}}
	total := parent.cpu.advance(1*s, 0) + child.cpu.advance(50*s, 7*s)
	w.handUp(child)
	w.handUp(child)
	total += parent.cpu.advance(2*s, 0) // it has yet to wait
	total += parent.cpu.advance(2*s, 58*s)
	if total != 60*s {
		t.Errorf("counted %v, want 1m0s", total)
	}
}

func TestTheJobOutlivesItsRoot(t *testing.T) {
	t.Parallel()
	root := testenv.Start(t, exec.Command("sh", "-c", "sleep 600 & echo ready; wait"))
	w := startWatch(t, root.PID, func() int { return 137 })
	testenv.Eventually(t, "the child", func() bool { return len(w.processes()) == 2 })

	_ = syscall.Kill(root.PID, syscall.SIGKILL)
	select {
	case pid := <-w.forgotten:
		if pid != root.PID {
			t.Errorf("pid %d was forgotten, want the root, %d", pid, root.PID)
		}
	case <-w.ended:
		t.Fatal("the watch ended while the orphan ran")
	case <-time.After(time.Minute):
		t.Fatal("the root was never forgotten")
	}

	_ = syscall.Kill(-root.PID, syscall.SIGKILL)
	<-w.ended
	exits := testenv.EventsOf[*recorder.Exit](w.events)
	if len(exits) != 2 || exits[0].PID != root.PID || exits[0].Status != 137 || !exits[0].StatusKnown || exits[1].StatusKnown {
		t.Errorf("exits = %+v, want the root's with status 137, then the orphan's without one", exits)
	}
}

func TestALateExecRenamesTheProcess(t *testing.T) {
	t.Parallel()
	root := testenv.Start(t, exec.Command("sh", "-c", "trap 'exec sleep 600' USR1; echo ready; while :; do sleep 0.05; done"))
	w := startWatch(t, root.PID, nil)
	testenv.Eventually(t, "the shell", func() bool { return w.processes()[root.PID] != nil })
	_ = syscall.Kill(root.PID, syscall.SIGUSR1)
	testenv.Eventually(t, "its new name", func() bool {
		p := w.processes()[root.PID]
		return p.Name == "sleep" && slices.Equal(p.Command, []string{"sleep", "600"})
	})
}
