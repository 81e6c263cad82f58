package hooktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/engine"
	"xtop/internal/launch"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

func TestCountsAreExactWithoutPrivileges(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	xtop := otherXtop(t, "count", s.PID, "work")
	s.do("call", 8, 10_000_000/8)
	if got := xtop.do("count"); got != 10_000_000 {
		t.Errorf("counted %d of 10,000,000 calls, with %d lapses", got, xtop.do("lapses"))
	}
}

func TestUsersShareAFunction(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	first, second := attach(t, s.PID), attach(t, s.PID)
	link := first.hook(t, first.at("count", engine.Entry, "work", 0))
	s.do("call", 1, 10)
	second.hook(t, second.around("work", 0)...)
	s.do("call", 1, 10)
	if err := link.Swap(must(first.instance.Program("check_id"))); err != nil {
		t.Fatal(err)
	}
	s.do("call", 1, 10)
	if got, want := first.tally(0), (tally{30, 90, 10}); got != want {
		t.Errorf("the first user has %v, want %v", got, want)
	}
	closeOrFail(t, first)
	s.do("call", 1, 10)
	second.expect(t, 1, 30)
	closeOrFail(t, second)
	expectPristine(t, s.PID)
}

func TestHooksFollowLibraries(t *testing.T) {
	t.Parallel()
	for _, libc := range []string{"glibc", "musl"} {
		s := start(t, libc)
		r := attach(t, s.PID)
		link := must(r.Hook(r.around("plugin!plugged", 0)...))
		if places := link.Places(); len(places) != 0 {
			t.Errorf("%s has %v before the library is loaded", libc, places)
		}
		// A loaded machine may keep xtop away for longer than the loader waits.
		testenv.Eventually(t, "a library to be hooked before each first call", func() bool {
			before := r.tally(1).hits
			s.do("open", 3, program(t, "libplugin.so"))
			return r.tally(1).hits == before+3
		})
		closeOrFail(t, r)
		s.do("open", 1, program(t, "libplugin.so"))
		expectPristine(t, s.PID)
	}
}

func placedIn(link *engine.Link, pid int) bool {
	return slices.ContainsFunc(link.Places(), func(p engine.Place) bool { return p.PID == pid && p.Err == nil })
}

func TestHooksFollowForkAndExec(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	link := r.hook(t, r.around("work", 0)...)
	child := int(s.do("fork", 1000))
	testenv.Eventually(t, "the child's calls", func() bool { return r.tally(1).hits == 1000 && placedIn(link, child) })
	fmt.Fprintln(s.input, "exec")
	s.Line(t)
	testenv.Eventually(t, "hooks in the new program", func() bool {
		before := r.tally(1).hits
		s.do("call", 1, 10)
		return r.tally(1).hits == before+10
	})
	closeOrFail(t, r)
	expectPristine(t, s.PID)
	expectPristine(t, child)
}

func TestForksOfALoneProcessAreUnhooked(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := newRig(must(engine.AttachAlone(s.PID)), objectPath(t))
	defer closeOrFail(t, r)
	r.hook(t, r.around("work", 0)...)
	child := int(s.do("fork", 0))
	testenv.Eventually(t, "the child's code to be restored", func() bool { return changedCode(t, child) == 0 })
	s.do("call", 1, 10)
	r.expect(t, 1, 10)
}

// Hold allows no other process to be started meanwhile, so this test is not parallel.
func TestCommandsAreHookedFromTheirStart(t *testing.T) {
	for _, name := range []string{"glibc", "musl-static"} {
		path := program(t, name)
		objectPath(t)
		command := must(launch.Hold(launch.Spec{Path: path, Args: []string{path, "1000"}, Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}}, nil))
		r := attach(t, command.PID)
		link := must(r.Hook(append(r.around("work", 0), r.at("count", engine.Entry, "__libc_start_main", 2), r.at("system_call", engine.SyscallEnter, "set_tid_address", 3))...))
		if err := command.Release(); err != nil || command.Status() != 0 {
			t.Fatalf("%s: %v, status %d", name, err, command.Status())
		}
		r.expect(t, 1, 1001) // one is a constructor's
		r.expect(t, 2, 1)
		if r.expect(t, 3, 1); !placedIn(link, command.PID) || t.Failed() {
			t.Fatalf("%s has the places %v", name, link.Places())
		}
	}
}

func TestSecondXtopIsRefusedUntilTheFirstDies(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	first := otherXtop(t, "count", s.PID, "work", "recurse")
	if _, err := engine.Attach(s.PID); err == nil || !strings.Contains(err.Error(), "another xtop") {
		t.Fatalf("got %v, want a refusal", err)
	}
	kill(first.PID)
	s.do("call", 1, 10)
	r := attach(t, s.PID)
	r.hook(t, r.around("work", 0)...)
	s.do("recurse", 9)
	r.expect(t, 1, 10)
	closeOrFail(t, r)
	expectPristine(t, s.PID)
}

func kill(pid int) {
	p := must(target.Open(pid))
	_ = syscall.Kill(pid, syscall.SIGKILL)
	_ = p.WaitExit(context.Background())
}

func TestLeaseLapsesAndIsRenewed(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	xtop := otherXtop(t, "count", s.PID, "work")
	_ = syscall.Kill(xtop.PID, syscall.SIGSTOP)
	testenv.Eventually(t, "xtop to stop", func() bool { return must(must(target.Open(xtop.PID)).Totals()).State == 'T' })
	time.Sleep(2050 * time.Millisecond) // the promise itself
	s.do("call", 1, 1000)
	_ = syscall.Kill(xtop.PID, syscall.SIGCONT)
	testenv.Eventually(t, "the lease to be renewed", func() bool { return xtop.do("lapses") > 0 })
	s.do("call", 1, 10)
	if got := xtop.do("count"); got != 10 {
		t.Errorf("counted %d calls, want only the 10 after the renewal", got)
	}
}

var spinning = []string{"work", "tail", "recurse", "blend", "sys_getppid"}

func mappedSize(pid int) string { return must(must(target.Open(pid)).Status(pid)).Field("VmSize") }

// rounds hooks and unhooks functions, every tenth time as a new xtop would, and checks that the process stays its size.
func rounds(t *testing.T, pid, n int, names []string, steadySize bool) {
	t.Helper()
	var size string
	for round := 0; round < n; round += 10 {
		r := attach(t, pid)
		for i := range 10 {
			from := (round + i) % len(names) // patches change shape as other hooks join them
			first, rest := r.hook(t, r.everything(names[from:])[0]), r.hook(t, r.everything(names)...)
			if i == 0 {
				testenv.Eventually(t, "a hit", func() bool { return r.tally(1).hits > 0 })
			}
			closeOrFail(t, first)
			closeOrFail(t, rest)
		}
		closeOrFail(t, r)
		if now := mappedSize(pid); round > 0 && steadySize && now != size {
			t.Errorf("after %d rounds the target has grown from %s to %s", round+10, size, now)
		}
		size = mappedSize(pid)
	}
	expectPristine(t, pid)
}

func TestRoundsUnderLoad(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	s.do("idle", 20, 0)
	s.do("idle", 2, 1)
	s.do("spin", 2)
	rounds(t, s.PID, 20, spinning, false)
	s.expectRunning()
}

// kills ends an xtop at random moments of hooking and unhooking, and then has this one clean up.
func kills(t *testing.T, pid, n int, names []string, check func()) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		xtop := otherXtop(t, "churn", pid, names...)
		time.Sleep(time.Duration(random.Int64N(int64(80 * time.Millisecond))))
		if !must(target.Open(xtop.PID)).Alive() {
			t.Fatal("xtop failed")
		}
		kill(xtop.PID)
		check()
	}
	r := attach(t, pid)
	r.hook(t, r.everything(names[:1])...)
	closeOrFail(t, r)
	expectPristine(t, pid)
}

func TestTargetSurvivesKills(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	s.do("idle", 5, 0)
	s.do("spin", 1)
	kills(t, s.PID, 8, spinning, s.expectRunning)
}
