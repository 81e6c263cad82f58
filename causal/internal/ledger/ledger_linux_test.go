package ledger

import (
	"encoding/binary"
	"os/exec"
	"testing"
	"time"

	"xtop/engine"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

// books hooks a job of testdata/causal/jobs.c, with done as its progress point and a function as region 0.
func books(t *testing.T, program, name, region string, environment ...string) *Ledger {
	t.Helper()
	cmd := exec.Command(program, name)
	cmd.Env = environment
	return booksOf(t, testenv.Start(t, cmd).PID, region)
}

func booksOf(t *testing.T, pid int, region string) *Ledger {
	t.Helper()
	job, err := target.NewJob(pid)
	if err != nil {
		t.Fatal(err)
	}
	l, err := Open(job)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	mappings, _ := job.Root.Mappings()
	if err := l.Follow(mappings); err != nil {
		t.Fatal(err)
	}
	point, err := l.Watch(engine.Site{Kind: engine.Entry, Name: "done"}, Arrival)
	if err != nil {
		t.Fatal(err)
	}
	function, err := l.HookFunction(0, "", region)
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the hooks", func() bool { return point.Err() == nil && function.Err() == nil })
	return l
}

// run returns the account of the thread that is not in the region, once both have settled the debt of some visits.
func run(t *testing.T, l *Ledger, plan Plan) (debt time.Duration, other Account) {
	t.Helper()
	var earner Account
	l.Begin(plan)
	testenv.Eventually(t, "visits", func() bool { return l.Read().Visits >= 25 })
	debt = l.Read().Debt
	testenv.Eventually(t, "the debt to be settled", func() bool {
		l.Read()
		var settled []Account
		for _, a := range l.Accounts() {
			if a.Settled >= debt && a.Settled > 0 {
				settled = append(settled, a)
			}
		}
		if len(settled) != 2 {
			return false
		}
		if earner, other = settled[0], settled[1]; other.Calls[0] > earner.Calls[0] {
			earner, other = other, earner
		}
		return true
	})
	// Nobody settles more than is owed, as a thread would that was both credited and paused.
	if now := l.Read().Debt; debt <= 0 || max(earner.Settled, other.Settled) > now+now/10 || earner.Earned <= 0 {
		t.Fatalf("of %v, and then %v: %+v and %+v", debt, now, earner, other)
	}
	return debt, other
}

func compileJobs(t *testing.T) string {
	t.Helper()
	return testenv.Compile(t, "gcc", "causal/jobs.c", "-O2", "-pthread")
}

var half = Plan{Region: InFunction, Speedup: 0.5, Pauses: true}

func credit(a Account) time.Duration { return a.Settled - a.Earned - a.Paused }

func TestDebts(t *testing.T) {
	program := compileJobs(t)
	t.Run("a process that waits for the region is credited", func(t *testing.T) {
		l := books(t, program, "processes", "finish")
		if debt, server := run(t, l, half); credit(server) < debt/2 {
			t.Errorf("of %v, the server was paused for %v and credited with %v", debt, server.Paused, credit(server))
		}
	})
	t.Run("a thread that waits for a device is paused", func(t *testing.T) {
		l := books(t, program, "io", "tally")
		if _, reader := run(t, l, half); reader.Paused <= 0 {
			t.Errorf("the reader has %+v", reader)
		}
	})
	t.Run("a baseline and a lapsed window owe nothing", func(t *testing.T) {
		l := books(t, program, "barrier", "slow")
		l.Begin(Plan{Region: InFunction, Pauses: true})
		testenv.Eventually(t, "visits", func() bool { return l.Read().Visits >= 5 })
		if r := l.Read(); r.Debt != 0 || r.Visited != r.VisitedReal {
			t.Errorf("a baseline has %+v", r)
		}

		l.Begin(half)
		l.set("switches", deadlineSwitch, uint64(1))
		await := func(calls int64) (sum Account) {
			testenv.Eventually(t, "calls", func() bool {
				sum = Account{}
				for _, a := range l.Accounts() {
					sum.Calls[0], sum.Paused = sum.Calls[0]+a.Calls[0], sum.Paused+a.Paused
				}
				return sum.Calls[0] >= calls
			})
			return sum
		}
		before := await(await(0).Calls[0] + 3)
		if after := await(before.Calls[0] + 10); after.Paused != before.Paused {
			t.Errorf("threads were paused for %v after the deadline", after.Paused-before.Paused)
		}
	})
}

// The ticker sleeps for 50 ms, which takes ten times as long beside the region.
func TestAPauseLastsUntilTheGrowingDebtIsPaid(t *testing.T) {
	t.Parallel()
	l := books(t, compileJobs(t), "timer", "doze")
	var r Reading
	testenv.Eventually(t, "a whole window", func() bool {
		l.Begin(Plan{Region: InFunction, Speedup: 0.9, Pauses: true})
		late := l.lateRenewals
		testenv.Eventually(t, "visits", func() bool { r = l.Read(); return r.Visits >= 3 })
		return l.lateRenewals == late
	})
	if r.Visited < time.Duration(r.Visits-1)*49*time.Millisecond {
		t.Errorf("%d visits came within %v of virtual time", r.Visits, r.Visited)
	}
}

// The answer takes 12 ms of virtual time, and the wait times out after 40.
func TestAWaitThatTimesOutEarlyIsStillWoken(t *testing.T) {
	t.Parallel()
	l := books(t, compileJobs(t), "impatient", "doze")
	l.Begin(Plan{Region: InFunction, Speedup: 0.8, Pauses: true})
	var last Reading
	inARow := 0 // a waiter that is scheduled late has no timeout
	testenv.Eventually(t, "units of work that lack the timeout", func() bool {
		before := last
		if last = l.Read(); last.Visits == before.Visits {
			return false
		}
		inARow++
		if last.Visited-before.Visited > time.Duration(last.Visits-before.Visits)*25*time.Millisecond {
			inARow = 0
		}
		return inARow == 4
	})
}

func TestARestLeavesOnlyTheProgressPoint(t *testing.T) {
	l := books(t, compileJobs(t), "barrier", "slow")
	hits := func() (sum int64) {
		for _, a := range l.Accounts() {
			sum += a.Hits
		}
		return sum
	}
	l.Begin(half)
	l.Rest()
	l.Begin(half)
	before := hits()
	testenv.Eventually(t, "visits", func() bool { return l.Read().Visits >= 10 })
	const underWay = 4
	if more, r := hits()-before, l.Read(); more > r.Visits+underWay || r.Debt != 0 {
		t.Errorf("%d hits in %+v", more, r)
	}
	if err := l.Wake(); err != nil {
		t.Fatal(err)
	}
	run(t, l, half)
}

func TestAThreadThatIsToBeStoppedBeginsNoWait(t *testing.T) {
	l := books(t, compileJobs(t), "io", "unpack")
	var reader ThreadID
	l.Begin(Plan{})
	o := l.Observer()
	testenv.Eventually(t, "the reader", func() bool {
		for id, a := range l.Accounts() {
			if a.Calls[0] > 1 {
				reader = id
			}
		}
		return l.Read().Visits > 0 && reader.TID != 0
	})
	for inCall := true; inCall; l.Read() {
		o.Leave()
		time.Sleep(100 * time.Microsecond)
		inCall = !o.Approach(reader)
	}
	testenv.Eventually(t, "its next call", func() bool { return l.Read().Elapsed > 0 && !o.Approach(reader) })
	held := l.Read().Visits
	time.Sleep(30 * time.Millisecond) // for some rounds that must not come
	if visits := l.Read().Visits; visits != held && l.lateRenewals == 0 {
		t.Errorf("it made %d visits", visits-held)
	}
	o.Leave()
	testenv.Eventually(t, "it to go on", func() bool { return l.Read().Visits > held })
}

func TestStopsAreRefusedWhereWaitsAreNotSeen(t *testing.T) {
	for library, refused := range map[string]bool{"/lib/ld-musl-x86_64.so.1": true, "/usr/lib/x86_64-linux-musl/libc.so": true, "/lib/libc.so.6": false} {
		if err := MayStop([]target.Mapping{{Path: library, Exec: true}}); (err != nil) != refused {
			t.Errorf("%s: %v", library, err)
		}
	}
}

func TestLayouts(t *testing.T) {
	loaded, err := engine.LoadObject(object)
	if err != nil {
		t.Fatal(err)
	}
	arena, err := engine.NewArena(0)
	if err != nil {
		t.Fatal(err)
	}
	defer arena.Close() //nolint:errcheck // a test's
	instance, err := arena.Instantiate(loaded, nil)
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]any{
		"plans": plan{}, "windows": window{}, "threads": thread{}, "places": place{}, "calls": call{}, "works": Work{}, "cores": [coreCount][coreSize]byte{},
	} {
		if got, want := binary.Size(value), int(instance.Map(name).Spec().ValueSize); got != want {
			t.Errorf("a value of %s has %d bytes here and %d in C", name, got, want)
		}
	}
}
