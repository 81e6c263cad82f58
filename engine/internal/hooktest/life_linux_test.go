package hooktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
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

func TestShortChildrenAreHookedFromTheirStart(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	r.hook(t, r.around("work", 0)...)
	// A loaded machine may keep xtop away for longer than an exec waits.
	testenv.Eventually(t, "every call of three children", func() bool {
		before := r.tally(1).hits
		s.do("spawn", 3, 100)
		return r.tally(1).hits == before+303 // with their constructors'
	})
}

func TestOrphansAreFollowedAndUnhooked(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	r.hook(t, r.around("work", 0)...)
	testenv.Eventually(t, "the calls of an orphan's new program", func() bool {
		before := r.tally(1).hits
		if p, err := target.Open(int(s.do("daemon", 1, 100))); err == nil {
			testenv.Eventually(t, "it to end", func() bool { return !p.Alive() })
		}
		return r.tally(1).hits == before+101
	})
	orphan := int(s.do("daemon", 0))
	closeOrFail(t, r)
	expectPristine(t, orphan)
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

func TestCommandsAreHookedThroughEveryExec(t *testing.T) {
	glibc, static := program(t, "glibc"), program(t, "musl-static")
	objectPath(t)
	script := fmt.Sprintf("%s 100 & env %s 100; wait; /nonexistent 2>&-; exec %[1]s 100", glibc, static)
	command := must(launch.Hold(launch.Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}}, nil))
	r := attach(t, command.PID)
	must(r.Hook(r.around("work", 0)...))
	if err := command.Release(); err != nil || command.Status() != 0 {
		t.Fatalf("%v, status %d", err, command.Status())
	}
	r.expect(t, 1, 303)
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

func TestForkIsFreeOnceItsParentsXtopDies(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	kill(otherXtop(t, "count", s.PID, "work").PID)
	child := int(s.do("fork", 0))
	r := attach(t, child)
	r.hook(t, r.around("recurse", 0)...)
	closeOrFail(t, r)
	expectPristine(t, child)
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

var spinning = []string{"glibc!work", "glibc!tail", "glibc!recurse", "glibc!blend"}

// footprint returns the address space that xtop takes up in a process, and the bytes of code that it has written there.
func footprint(pid int) (total [2]int) {
	var ours bool
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprint("/proc/", pid, "/smaps"))))) {
		switch words := strings.Fields(line); {
		case !strings.HasSuffix(words[0], ":"):
			ours = strings.Contains(line, "/memfd:xtop-")
		case ours && words[0] == "Size:":
			total[0] += must(strconv.Atoi(words[1])) << 10
		case ours && words[0] == "Anonymous:":
			total[1] += must(strconv.Atoi(words[1])) << 10
		}
	}
	return total
}

// rounds hooks and unhooks functions, in four sessions, and checks that the process does not keep growing.
func rounds(t *testing.T, pid, n int, names []string) {
	t.Helper()
	const sessions, slack = 4, 64 << 10
	var first [2]int
	for session := range sessions {
		r := attach(t, pid)
		for i := range n / sessions {
			one := r.hook(t, r.everything(names[i%len(names):])[0]) // its patch changes shape as the others join it
			all := r.hook(t, r.everything(names)...)
			if i == 0 {
				testenv.Eventually(t, "a hit", func() bool { return r.tally(1).hits > 0 })
			}
			closeOrFail(t, one)
			closeOrFail(t, all)
		}
		closeOrFail(t, r)
		if session == 0 {
			first = footprint(pid)
		}
	}
	// A hit that is slow to leave may keep one arena from being replaced.
	if last := footprint(pid); first[1] == 0 || last[0] > 2*first[0] || last[1] > first[1]+slack {
		t.Errorf("the address space and the code have grown from %d to %d bytes", first, last)
	}
	expectPristine(t, pid)
}

func TestRoundsUnderLoad(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	s.do("idle", 40, 0)
	s.do("nap", 8)
	s.do("idle", 2, 1)
	s.do("spin", 2)
	rounds(t, s.PID, 16, spinning)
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
	s.do("idle", 40, 0)
	s.do("nap", 8)
	s.do("spin", 1)
	kills(t, s.PID, 8, spinning, s.expectRunning)
}
