package hooktest

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/testenv"
)

func onEachLibc(t *testing.T, test func(*testing.T, *subject, rig)) {
	t.Parallel()
	for _, name := range []string{"glibc", "static", "musl", "musl-static"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, name)
			r := attach(t, s.PID)
			test(t, s, r)
			closeOrFail(t, r)
			expectPristine(t, s.PID)
		})
	}
}

func TestEntriesPairWithReturns(t *testing.T) {
	onEachLibc(t, func(t *testing.T, s *subject, r rig) {
		link := r.hook(t, slices.Concat(r.around("work", 0), r.around("recurse", 2), r.around("jump", 4))...)
		if changedCode(t, s.PID) == 0 {
			t.Error("no code has changed")
		}
		s.do("call", 4, 1000)
		if got, want := r.tally(1), (tally{hits: 4000, sum: 4 * 999 * 1000 / 2}); got != want || r.tally(0) != want {
			t.Errorf("entries %v and returns %v, want %v", r.tally(0), got, want)
		}
		s.do("recurse", 5000)
		r.expect(t, 2, 5001)
		r.expect(t, 3, 5001)
		s.do("jump", 1000)
		r.expect(t, 4, 1000)
		r.expect(t, 5, 500)
		if link.Missed() != 0 {
			t.Errorf("%d hits were missed", link.Missed())
		}
	})
}

func TestReturnsThroughTailCalls(t *testing.T) {
	onEachLibc(t, func(t *testing.T, s *subject, r rig) {
		s.do("tail", 1)
		r.hook(t, slices.Concat(r.around("tail", 0), r.around("callee", 2), r.around("leap", 4))...)
		s.do("tail", 100)
		for cookie, hits := range []uint64{100, 100, 200, 200, 100, 100} {
			r.expect(t, uint32(cookie), hits)
		}
	})
}

func TestIDsFollowNewThreadsAndForks(t *testing.T) {
	onEachLibc(t, func(t *testing.T, s *subject, r rig) {
		r.hook(t, r.at("check_id", engine.Entry, "identify", 0))
		s.do("identify", 20)
		r.expect(t, 0, 60)
	})
}

func TestSystemCalls(t *testing.T) {
	onEachLibc(t, func(t *testing.T, s *subject, r rig) {
		s.do("idle", 2, 1) // blocked in a call whose site is patched
		link := r.hook(t, r.at("system_call", engine.SyscallEnter, "getppid", 0), r.at("system_call", engine.SyscallExit, "getppid", 1),
			r.at("system_call", engine.SyscallEnter, "close", 2), r.at("system_call", engine.SyscallExit, "close", 3),
			r.at("system_call", engine.SyscallEnter, "", 4), r.at("system_call", engine.SyscallExit, "", 5))
		s.do("syscall", 100)
		r.expect(t, 0, 200)
		r.expect(t, 1, 200)
		argument, result := int32(r.tally(2).sum), int64(r.tally(3).sum)
		switch entries, exits := r.tally(4).hits, r.tally(5).hits; {
		case strings.Contains(t.Name(), "musl") && argument == 0: // its one site for calls that can be cancelled
			if !slices.ContainsFunc(link.Places(), func(p engine.Place) bool { return p.Hook == 2 && p.Err != nil }) {
				t.Error("close is missed, and no site is listed")
			}
		case argument != 100*-5 || result != 100*-int64(unix.EBADF):
			t.Errorf("close's arguments add up to %d, and its results to %d", argument, result)
		case entries < 400 || entries > 403 || exits < 400 || exits > 403:
			t.Errorf("%d entries and %d exits, want 400 and the reads and the write of a command", entries, exits)
		}
		for _, p := range link.Places() {
			stripped := strings.HasSuffix(t.Name(), "musl") // any of its sites may be where a function begins
			if p.Err != nil && p.Hook < 4 && !stripped && !strings.Contains(p.Err.Error(), "cancellation point") {
				t.Errorf("%s is held against a site of another call, at %#x of %s: %v", p.Name, p.Addr, p.Path, p.Err)
			}
		}
		s.do("identify", 5)
		s.do("system", 5)
		s.do("interrupt", 20, 0)
		if cleanups := s.do("cancel", 5); cleanups != 5 && !strings.Contains(t.Name(), "musl") {
			t.Errorf("%d of 5 cancelled threads were unwound", cleanups)
		}
	})
}

func TestAListOfSystemCallsSparesOtherSites(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	r.hook(t, r.at("system_call", engine.SyscallEnter, "getppid,chroot", 0), r.at("system_call", engine.SyscallExit, "getppid,chroot", 1))
	s.do("syscall", 100)
	// Not close, but getuid too: it goes through syscall(), whose site may make any call.
	r.expect(t, 0, 300)
	r.expect(t, 1, 300)
}

func TestSignalHandlersEnterAndLeave(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	link := r.hook(t, r.at("count", engine.Entry, "work", 0))
	calls := s.do("interrupt", 300, 0)
	r.expect(t, 0, calls)
	s.do("interrupt", 300, 1)
	before := r.tally(0).hits
	s.do("recurse", 99)
	if r.expect(t, 0, before+100); link.Missed() != 0 {
		t.Errorf("%d hits were missed", link.Missed())
	}
}

func TestFlagsAndRedZoneAreKept(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	h := r.at("count", engine.Entry, "keeper", 0)
	h.Site.Offset = 16
	r.hook(t, h)
	s.do("keep", 10)
	r.expect(t, 0, 30)
}

func TestTargetUnwindsThroughHookedFunctions(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	before := s.do("depth", 1)
	r.hook(t, r.at("count", engine.Entry, "depth", 0), r.at("count_result", engine.Return, "depth", 1), r.at("count", engine.Return, "backtrace", 2))
	if after := s.do("depth", 1); after != before || r.tally(1) != (tally{hits: 1, sum: before}) {
		t.Errorf("backtrace gave %d frames and then %d; the hook saw %v", before, after, r.tally(1))
	}
}

func TestMarkers(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	first, second := r.hook(t, r.at("marker", engine.USDT, "shop:sale", 3)), r.hook(t, r.at("marker", engine.USDT, "sale", 5))
	s.do("sell", 10)
	closeOrFail(t, first)
	s.do("sell", 10)
	if want := (tally{hits: 10, sum: 45 << 32}); r.tally(3) != want {
		t.Errorf("got %v, want %v", r.tally(3), want)
	}
	r.expect(t, 5, 20)
	closeOrFail(t, second)
	if semaphore := s.do("sell", 1); semaphore != 0 {
		t.Errorf("the semaphore is left at %#x", semaphore)
	}
}

func TestAwkwardFunctionsAreCountedOrRefused(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	link := must(r.Hook(r.at("count", engine.Entry, "tiny", 0), r.at("count", engine.Entry, "looper", 1)))
	s.do("odd", 100)
	places := link.Places()
	if len(places) != 2 || slices.ContainsFunc(places, func(p engine.Place) bool { return p.Name == "tiny" && p.Err == nil && !p.InKernel }) {
		t.Fatalf("got %v, want two places, and no patch in tiny", places)
	}
	for _, p := range places {
		if p.Err == nil {
			testenv.Eventually(t, "the hits of "+p.Name, func() bool { return r.tally(uint32(p.Hook)).hits >= 100 })
			r.expect(t, uint32(p.Hook), 100)
		} else if r.expect(t, uint32(p.Hook), 0); !strings.Contains(p.Err.Error(), "cannot patch") {
			t.Errorf("%s is refused with %q", p.Name, p.Err)
		}
	}
}

func TestExceptionsPassReturnHooks(t *testing.T) {
	t.Parallel()
	s := start(t, "thrower")
	r := attach(t, s.PID)
	r.hook(t, r.around("risky", 0)...)
	if got := s.do(1000); got != 1500 {
		t.Errorf("catches and destructors add up to %d, want 1500", got)
	}
	r.expect(t, 0, 1000)
	r.expect(t, 1, 500)
}

func TestGoStacksMove(t *testing.T) {
	t.Parallel()
	s := start(t, "gotarget")
	r := attach(t, s.PID, "golang")
	link := r.hook(t, append(r.around("main.grow", 0), r.at("system_call", engine.SyscallEnter, "getppid", 2), r.at("system_call", engine.SyscallExit, "", 3))...)
	for range 10 {
		s.do("grow", 50, 199)
	}
	r.expect(t, 0, 100_000)
	r.expect(t, 1, 100_000)
	s.do("syscall", 1000, 0)
	r.expect(t, 2, 1000)
	if closeOrFail(t, link); link.Missed() != 0 {
		t.Errorf("%d hits were missed", link.Missed())
	}
	s.do("grow", 50, 199)
	expectPristine(t, s.PID)
}

func TestWrongHooksAreRefused(t *testing.T) {
	t.Parallel()
	r, other := attach(t, start(t, "glibc").PID), attach(t, start(t, "glibc").PID)
	for want, h := range map[string]engine.Hook{
		"needs a kind":           r.at("count", 0, "work", 0),
		"needs a name":           r.at("count", engine.Entry, "", 0),
		"no system call":         r.at("system_call", engine.SyscallEnter, "reed", 0),
		"another kind of site":   r.at("count", engine.SyscallEnter, "read", 0),
		"not in the job's arena": other.at("count", engine.Entry, "work", 0),
		"needs a program":        {Site: engine.Site{Kind: engine.Entry, Name: "work"}},
	} {
		if _, err := r.Hook(h); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
