package stacks

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func copyFile(tb testing.TB, from, name string) string {
	tb.Helper()
	data, err := os.ReadFile(from)
	check(tb, err)
	to := filepath.Join(testenv.Dir(tb), name)
	// A fork in another test would inherit the descriptor, and make the file too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(tb, os.WriteFile(to, data, 0o755))
	return to
}

func buildPlugin(tb testing.TB, work string) string {
	tb.Helper()
	return testenv.Compile(tb, "gcc", "stacks/plugin.c", "-O2", "-shared", "-fPIC", "-DWORK="+work)
}

type host struct {
	*subject
	send func(string)
}

func startHost(tb testing.TB, r *Resolver, path string) host {
	tb.Helper()
	s, send := startWithInput(tb, r, path)
	return host{s, send}
}

func buildHost(tb testing.TB) string {
	tb.Helper()
	return testenv.Compile(tb, "gcc", "stacks/host.c", "-O2", "-ldl")
}

func (h host) load(library string) {
	h.tb.Helper()
	h.send(library)
	if line := h.program.Line(h.tb); line != "loaded" {
		h.tb.Fatal(line)
	}
}

func (h host) unload() { check(h.tb, syscall.Kill(h.program.PID, syscall.SIGUSR1)) }

// captureIn returns a capture whose leaf is that function, as a resolver of its own sees it.
func (s *subject) captureIn(function string) (in *Input) {
	s.tb.Helper()
	testenv.Eventually(s.tb, "a sample in "+function, func() bool {
		in = s.capture(perfCopy)
		witness := NewResolver()
		defer witness.Close()
		return strings.HasSuffix(describe(witness.Process(s.target).Stack(in, nil)), function)
	})
	return in
}

func (s *subject) kill() {
	check(s.tb, syscall.Kill(s.target.PID, syscall.SIGKILL))
	testenv.Eventually(s.tb, "the process to end", func() bool { return !s.target.Alive() })
}

// Hard case C3.
func TestLibraries(t *testing.T) {
	t.Parallel()
	path, a, b := buildHost(t), buildPlugin(t, "work_a"), buildPlugin(t, "work_b")
	const inPlugin = `^_start;.*;main;plugin_main;`

	t.Run("loaded after the first sample", func(t *testing.T) {
		h := startHost(t, newResolver(t), path)
		h.Preload()
		h.load(testenv.Compile(t, "clang-19", "stacks/plugin.c", "-O2", "-shared", "-fPIC", "-fuse-ld=lld"))
		wantStack(t, h.Stack(h.captureIn("work_a"), nil), inPlugin+"work_a$")
	})
	for _, hint := range []bool{true, false} {
		t.Run("replaced, hint "+strconv.FormatBool(hint), func(t *testing.T) {
			h := startHost(t, newResolver(t), path)
			h.load(a)
			before := h.captureIn("work_a")
			h.Preload()
			h.unload()
			h.load(b)
			after := h.captureIn("work_b")
			if hint {
				h.MappingsChanged()
			} else {
				testenv.Eventually(t, "the new name", func() bool { return strings.HasSuffix(describe(h.Stack(after, nil)), "work_b") })
			}
			wantStack(t, h.Stack(after, nil), inPlugin+"work_b$")
			wantStack(t, h.Stack(before, nil), inPlugin+"work_a$")
		})
	}
	t.Run("rewritten in place", func(t *testing.T) {
		r, library := newResolver(t), copyFile(t, a, "plugin.so")
		first := startHost(t, r, path)
		first.load(library)
		wantStack(t, first.Stack(first.captureIn("work_a"), nil), "work_a$")
		first.kill()
		data, err := os.ReadFile(b)
		check(t, err)
		check(t, os.WriteFile(library, data, 0o755))
		second := startHost(t, r, path)
		second.load(library)
		wantStack(t, second.Stack(second.captureIn("work_b"), nil), "work_b$")
	})
	t.Run("shared between processes", func(t *testing.T) {
		r := newResolver(t)
		var modules [2]*recorder.Module
		for i := range modules {
			h := startHost(t, r, path)
			h.load(a)
			modules[i] = h.Stack(h.captureIn("work_a"), nil).Frames[0].Module
			h.kill()
			r.Forget(h.program.PID)
		}
		if modules[0] != modules[1] || modules[0].BuildID == "" {
			t.Errorf("modules = %+v, %+v, want one with a build id", modules[0], modules[1])
		}
	})
	t.Run("more files than descriptors", func(t *testing.T) {
		r, library := newResolver(t), copyFile(t, a, "plugin.so")
		r.modules.files.limit = 2
		h := startHost(t, r, path)
		h.load(library)
		in := h.captureIn("work_a")
		check(t, os.Remove(library))
		h.Preload()
		h.kill()
		wantStack(t, h.Stack(in, nil), inPlugin+"work_a$")
		if open := len(r.modules.files.open); open != 2 {
			t.Errorf("%d files are open, want 2", open)
		}
	})
}

// asOwner runs the calling test again without privileges, with paths in place of the result of build.
func asOwner(t *testing.T, build func() []string) (paths []string) {
	t.Helper()
	const variable = "XTOP_TEST_BUILT"
	if built := os.Getenv(variable); built != "" {
		return filepath.SplitList(built)
	}
	if paths = build(); os.Geteuid() != 0 {
		return paths
	}
	self, err := os.Executable()
	check(t, err)
	cmd := testenv.AsNobody(exec.Command(copyFile(t, self, "test"), "-test.v", "-test.run=^"+t.Name()+"$"))
	cmd.Dir = testenv.Dir(t)
	cmd.Env = []string{"TMPDIR=" + cmd.Dir, variable + "=" + strings.Join(paths, string(filepath.ListSeparator))}
	if text, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(text), "--- PASS: "+t.Name()) {
		t.Errorf("as the owner: %v\n%s", err, text)
	}
	return paths
}

// Hard cases C1 and C2.
func TestFilesThatAreGoneFromDisk(t *testing.T) {
	t.Parallel()
	built := asOwner(t, func() []string { return []string{buildHost(t), buildPlugin(t, "work_a"), buildPlugin(t, "work_b")} })
	for name, remove := range map[string]func(path string) error{
		"deleted":  os.Remove,
		"replaced": func(path string) error { return os.Rename(copyFile(t, built[2], "other"), path) },
	} {
		t.Run(name, func(t *testing.T) {
			program, library := copyFile(t, built[0], "host"), copyFile(t, built[1], "plugin.so")
			h := startHost(t, newResolver(t), program)
			h.load(library)
			check(t, remove(program))
			check(t, remove(library))
			stack := h.Stack(h.captureIn("work_a"), nil)
			h.kill()
			wantStack(t, stack, `^_start;.*;main;plugin_main;work_a$`)
		})
	}
}

func TestFilesAreClosedOnceNothingRefersToThem(t *testing.T) {
	t.Parallel()
	r := newResolver(t)
	s := startCommand(t, r, exec.Command(buildScenes(t, "gcc"), "deep", "1"))
	stack := s.Stack(s.captureIn("spin"), nil)
	s.kill()
	r.Forget(s.program.PID)
	s.Process, r.modules.recent = nil, nil
	stack.Frames = []recorder.Frame{stack.Frames[len(stack.Frames)-1]}
	openFiles := func(want int) func() bool {
		return func() bool {
			runtime.GC()
			r.modules.files.mu.Lock()
			defer r.modules.files.mu.Unlock()
			return len(r.modules.files.open) == want
		}
	}
	testenv.Eventually(t, "libc to be closed", openFiles(1))
	wantStack(t, stack, "^_start$")
	testenv.Eventually(t, "the program to be closed", openFiles(0))
}

// Hard case C5.
func TestExec(t *testing.T) {
	t.Parallel()
	// Neither is position-independent, so the same addresses are code in both.
	launcher := buildScenes(t, "gcc", "-static")
	toy := testenv.Compile(t, "gcc", "split/split.c", "-O2", "-static")
	for _, mode := range []string{"hinted", "noticed", "never seen"} {
		t.Run(mode, func(t *testing.T) {
			s, send := startWithInput(t, newResolver(t), launcher, "exec", toy)
			before := s.captureWaiting()
			if mode != "never seen" {
				s.Preload()
			}
			send("")
			s.program.Line(t)
			if mode == "hinted" {
				s.Execed(0)
			}
			wantStack(t, s.Stack(s.captureIn("spin"), nil), `^_start;.*;main;root_loop;step;w\d0;spin$`)
			want := `^_start;.*;main;hold;`
			if mode == "never seen" {
				want = `^CUT\(unknown code\);\[unknown\]$`
			}
			wantStack(t, s.Stack(before, nil), want)
		})
	}
}

// captureWaiting captures the first thread once it sleeps.
func (s *subject) captureWaiting() (in *Input) {
	s.tb.Helper()
	testenv.Eventually(s.tb, "the program to wait", func() bool {
		stat, err := s.target.Stat(s.target.PID)
		return err == nil && stat.State == 'S' && s.stopThread(s.target.PID, func(stopped *Input) { in = s.copyOf(stopped, perfCopy) })
	})
	return in
}

func TestProcessThatHasEnded(t *testing.T) {
	t.Parallel()
	path := buildScenes(t, "gcc")
	t.Run("preloaded", func(t *testing.T) {
		program := copyFile(t, path, "scenes")
		s := start(t, program, "clock")
		in := s.captureIn("read_clock")
		s.Preload()
		s.kill()
		check(t, os.Remove(program))
		s.MappingsChanged()
		wantStack(t, s.Stack(in, nil), `^_start;.*;main;read_clock$`)
	})
	t.Run("known from its mapping events", func(t *testing.T) {
		s := start(t, path, "signal")
		in := s.captureIn("spin")
		mappings, err := s.target.Mappings()
		check(t, err)
		s.kill()
		wantStack(t, s.Stack(in, nil), `^CUT\(unknown code\);\[unknown\]$`)
		s.Execed(0)
		for _, m := range mappings {
			if m.Exec {
				s.Mapped(m)
			}
		}
		wantStack(t, s.Stack(in, nil), `^_start;.*;main;interrupted;.*;spin$`)
	})
	t.Run("forked", func(t *testing.T) {
		r := newResolver(t)
		parent, send := startWithInput(t, r, path, "fork")
		send("")
		pid, err := strconv.Atoi(parent.program.Line(t))
		check(t, err)
		child := *parent
		child.Process = newResolver(t).Process(open(t, pid))
		in := child.captureIn("spin")
		child.kill()
		wantStack(t, r.Forked(parent.Process, pid).Stack(in, nil), `^_start;.*;main;spin$`)
	})
}
