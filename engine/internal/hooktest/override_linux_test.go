package hooktest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

func (r rig) override(program string, kind engine.SiteKind, name string, cookie uint64) engine.Hook {
	h := r.at(program, kind, name, cookie)
	h.Effect = engine.Override
	return h
}

func (s *subject) answers(want int64, command ...any) {
	s.t.Helper()
	if got := int64(s.do(command...)); got != want {
		s.t.Errorf("%v gave %d, want %d", command, got, want)
	}
}

func TestOverridingFunctions(t *testing.T) {
	t.Parallel()
	s := start(t, "overridden")
	r := attach(t, s.PID)
	// These two hold that a call returns its argument.
	r.hook(t, slices.Concat(r.around("price", 0), r.around("through", 2))...)
	link := r.hook(t, r.override("give_argument", engine.Entry, "price", 0))
	s.answers(-5<<40, "price", -5<<40)
	s.answers(7, "through", 7)
	s.answers(0, "priced")
	for cookie, hits := range []uint64{2, 2, 1, 1} {
		r.expect(t, uint32(cookie), hits)
	}
	must(0, link.Swap(must(r.instance.Program("count"))))
	s.answers(21, "price", 7)
	closeOrFail(t, link)

	for n, want := range []int64{1, 2, 3, 4, 5, 66, -int64(unix.EINVAL)} {
		link = r.hook(t, r.override("give_argument", engine.Entry, "sixth", uint64(n)))
		s.answers(want, "sixth", 66)
		closeOrFail(t, link)
	}

	link = r.hook(t, r.override("take_a_third", engine.Return, "price", 0))
	s.answers(-9, "through", -9)
	s.answers(2, "priced")
	r.expect(t, 3, 2)
	closeOrFail(t, link)

	replace := r.at("square", engine.Entry, "price", 0)
	replace.Effect = engine.Replace
	r.hook(t, replace)
	s.answers(1<<40, "price", 1<<20)
	s.answers(2, "priced")
	closeOrFail(t, r)
	s.answers(21, "price", 7)
	expectPristine(t, s.PID)
}

func TestOverridingSystemCalls(t *testing.T) {
	t.Parallel()
	s := start(t, "overridden")
	r := attach(t, s.PID)
	const eio = uint64(unix.EIO)
	r.hook(t, r.at("system_call", engine.SyscallExit, "chdir", 0))
	link := r.hook(t, r.override("fail", engine.SyscallEnter, "chdir", eio), r.override("fail", engine.SyscallEnter, "getppid", eio))
	s.answers(int64(eio), "chdir", 0)
	s.answers(int64(eio), "chdir", 1)
	s.answers(-int64(eio), "ppid")
	if got := r.tally(0); got.hits != 2 || -got.sum != 2*eio {
		t.Errorf("the exits saw %+v", got)
	}
	directory := func() string { return must(os.Readlink(fmt.Sprintf("/proc/%d/cwd", s.PID))) }
	if directory() == "/" {
		t.Error("the call was made")
	}
	closeOrFail(t, link)
	s.answers(int64(os.Getpid()), "ppid")

	r.hook(t, r.override("fail", engine.SyscallExit, "chdir", uint64(unix.ENOSPC)))
	s.answers(int64(unix.ENOSPC), "chdir", 1)
	if directory() != "/" {
		t.Error("the call was not made")
	}

	r.hook(t, r.override("fail_exits", engine.SyscallEnter, "", 0))
	process := must(target.Open(s.PID))
	fmt.Fprintln(s.input, "exit", 0)
	testenv.Eventually(t, "the exit", func() bool { return !process.Alive() })
}

func TestOverridesComeAndGoInBusyThreads(t *testing.T) {
	t.Parallel()
	s := start(t, "overridden")
	r := attach(t, s.PID)
	s.do("spin")
	s.do("spin")
	for range 5 {
		link := r.hook(t, r.override("give_argument", engine.Entry, "price", 0), r.override("fail", engine.SyscallEnter, "getppid", uint64(unix.EIO)))
		watching := r.hook(t, r.at("count_result", engine.Return, "price", 0), r.at("system_call", engine.SyscallExit, "getppid", 1))
		s.expectRunning()
		closeOrFail(t, watching)
		closeOrFail(t, link)
	}
	s.expectRunning()
	expectPristine(t, s.PID)
}

func TestOverridesThatAreRefused(t *testing.T) {
	t.Parallel()
	s := start(t, "overridden")
	r := attach(t, s.PID)
	middle := r.override("give_argument", engine.Entry, "price", 0)
	middle.Site.Offset = 4
	for reason, h := range map[string]engine.Hook{
		"may only observe":     r.at("give_argument", engine.Entry, "price", 0),
		"middle of a function": middle,
		"exit_group, which":    r.override("fail", engine.SyscallEnter, "exit_group", 0),
		"never returns":        r.override("give_argument", engine.Entry, "die", 0),
		"returns no integer":   r.override("give_argument", engine.Entry, "store", 0),
		"this copy of it":      r.override("give_argument", engine.Entry, "scale", 0),
		"no result yet":        r.override("take_a_third", engine.Return, "indirect", 0),
	} {
		if _, err := r.tryHook(h); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: %v, want %q", h.Site.Name, err, reason)
		}
	}
	s.answers(21+28, "scale", 3)
	if r.hook(t, r.at("count", engine.Entry, "price", 0)).Swap(must(r.instance.Program("give_argument"))) == nil {
		t.Error("an override was swapped into a hook that may only observe")
	}
}

func TestOverridesBesideExceptions(t *testing.T) {
	t.Parallel()
	s := start(t, "thrower")
	r := attach(t, s.PID)
	r.hook(t, append(r.around("risky", 0), r.override("skip_thirds", engine.Entry, "risky", 0))...)
	s.answers(200+400, 600) // 400 calls run, and destroy a guard each, and half of those throw
	r.expect(t, 0, 600)
	r.expect(t, 1, 400)
}

func TestOverridesInGo(t *testing.T) {
	t.Parallel()
	s := start(t, "gotarget")
	r := attach(t, s.PID)
	if _, err := r.tryHook(r.override("give_argument", engine.Entry, "main.grow", 0)); err == nil || !strings.Contains(err.Error(), "several results") {
		t.Errorf("a Go function: %v", err)
	}
	const calls = 100_000
	for _, kind := range []engine.SiteKind{engine.SyscallEnter, engine.SyscallExit} {
		link := r.hook(t, r.override("fail", kind, "chdir", uint64(unix.EIO)))
		s.answers(calls*int64(unix.EIO), "chdir", calls, 0)
		closeOrFail(t, link)
	}
	s.answers(0, "chdir", 1, 0)
}
