package ledger

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// A driverJob is testdata/causal/driver.c, with decode as region 0.
type driverJob struct {
	*Ledger
	program *testenv.Dialogue
	thread  ThreadID
}

func startDriver(t *testing.T) driverJob {
	t.Helper()
	built := testenv.Compile(t, "gcc", "causal/driver.c", "-O2", "-pthread", "-fno-ipa-cp", "-fno-ipa-sra")
	named := filepath.Join(filepath.Dir(built), "libcuda.so.1")
	if err := os.Rename(built, named); err != nil {
		t.Fatal(err)
	}
	program := testenv.Converse(t, exec.Command(named))
	j := driverJob{booksOf(t, program.PID, "decode"), program, ThreadID{TID: uint32(program.PID), PID: uint32(program.PID)}}
	j.SetWork(Handle{Address: 1, Process: j.thread.PID}, Work{Run: 20 * time.Millisecond, InRegion: 20 * time.Millisecond})
	return j
}

// window has the job follow some commands in a new window, again if a busy machine lets the lease lapse.
func (j driverJob) window(t *testing.T, plan Plan, commands ...string) (Account, Reading) {
	t.Helper()
	var r Reading
	testenv.Eventually(t, "a whole window", func() bool {
		j.Begin(plan)
		late := j.lateRenewals
		for _, command := range commands {
			j.program.Expect(t, command, "done")
			r = j.Read()
		}
		return j.lateRenewals == late
	})
	return j.Account(j.thread), r
}

func TestAKernelIsNotDelayedByItsOwnGain(t *testing.T) {
	j, kernels := startDriver(t), Plan{Region: Kernels, Speedup: 0.5, Pauses: true}
	if a, _ := j.window(t, kernels, "launch"); a.Paused != 0 {
		t.Errorf("the first launch was paused for %v", a.Paused)
	}
	if a, _ := j.window(t, kernels, "launch", "launch"); a.Settled < 9*time.Millisecond {
		t.Errorf("the second launch has settled %+v", a)
	}
	if _, r := j.window(t, kernels, "launch", "copy"); r.Debt < 10*time.Millisecond {
		t.Errorf("a wait left the debt at %v", r.Debt)
	}
}

func TestAWaitForACopyOwesNothingAgain(t *testing.T) {
	if a, r := startDriver(t).window(t, half, "decode", "copy"); a.Earned == 0 || a.Paused != 0 {
		t.Errorf("of %v, the thread that earned it all has %+v", r.Debt, a)
	}
}

func TestAWaitForTheDriversLockIsNotTheGPUsTime(t *testing.T) {
	j := startDriver(t)
	inARow := 0 // a thread that comes late to the lock is credited elsewhere
	testenv.Eventually(t, "waits that are credited", func() bool {
		inARow++
		if a, r := j.window(t, half, "contend"); credit(a) < r.Debt/2 {
			inARow = 0
		}
		return inARow == 4
	})
}

func TestAWaitForTheGPUIsPaidForOnceAndAfterwards(t *testing.T) {
	j := startDriver(t)
	j.window(t, Plan{}, "wait")
	testenv.Eventually(t, "the wait", func() bool { return j.Read().Visits > 0 })

	j.Begin(half)
	testenv.Eventually(t, "debt", func() bool { return j.Read().Debt > 50*time.Millisecond })
	during := j.Read()
	testenv.Eventually(t, "more of the wait", func() bool { return j.Read().Visits > during.Visits+2 })
	if paused := j.Account(j.thread).Paused; paused != 0 {
		t.Errorf("it was paused for %v inside the driver", paused)
	}

	j.program.Expect(t, "end", "done")
	if a, r := j.Account(j.thread), j.Read(); j.lateRenewals == 0 && (a.Settled < during.Debt || a.Paused > r.Debt) {
		t.Errorf("of %v, and then %v: %+v", during.Debt, r.Debt, a)
	}
}
