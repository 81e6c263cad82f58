package causal

import (
	"os/exec"
	"testing"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

// Trampolines are mapped below the program. A member that seemed new for that would have its whole past counted again.
func TestHooksDoNotMakeAMemberNew(t *testing.T) {
	program := testenv.Start(t, exec.Command(testenv.Compile(t, "gcc", "causal/jobs.c", "-O2", "-pthread"), "naps"))
	job, err := target.NewJob(program.PID)
	if err != nil {
		t.Fatal(err)
	}
	books, err := ledger.Open(job)
	if err != nil {
		t.Fatal(err)
	}
	defer books.Close() //nolint:errcheck // the program is about to end
	var m members
	if err := m.refresh(job, books); err != nil {
		t.Fatal(err)
	}
	before := m.sorted()[0]
	if _, err := books.HookFunction(0, "", "load"); err != nil {
		t.Fatal(err)
	}
	if err := m.refresh(job, books); err != nil || m.sorted()[0] != before {
		t.Errorf("the member has changed (%v)", err)
	}
}

func TestThreadsThatTakeTurnsAtLosingTicksAreNotAwaitedForEver(t *testing.T) {
	worker := &thread{process: &member{clocksTried: true, clockless: true}, justRan: lookEvery, unfitSince: time.Now()}
	s := study{members: members{threads: map[int]*thread{1: worker}}, regions: []*region{{spelling: spelling{kind: ownCode}}}}
	if s.arm(t.Context()); !s.members.awaitsTicks() {
		t.Fatal("the first loss is not awaited")
	}
	s.members.awaitedSince, worker.unfitSince = s.members.awaitedSince.Add(-ticksReturnWithin), time.Now()
	if s.arm(t.Context()); s.members.awaitsTicks() {
		t.Error("a later loss draws out the wait")
	}
}

func TestAThreadsPastCountsForOneLookAtMost(t *testing.T) {
	var old thread
	old.setTimes(9*time.Hour, time.Hour)
	if old.justRan.Round(time.Millisecond) != lookEvery*9/10 || old.justWait.Round(time.Millisecond) != lookEvery/10 {
		t.Errorf("%+v", old)
	}
	if old.setTimes(9*time.Hour+2*lookEvery, time.Hour); old.justRan != 2*lookEvery || old.justWait != 0 {
		t.Errorf("%+v", old)
	}
}
