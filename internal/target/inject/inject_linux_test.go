package inject

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func TestLoadDisturbsNothing(t *testing.T) {
	lib, _ := buildLibrary(t)
	steady := buildSteady(t)
	for _, jobs := range []string{
		"registers", "epoll", "recv", "sigwait", "masked", "sleep", "malloc", "dlopen", "dlerror", "rseq",
		"malloc malloc dlopen registers", "registers semaphore",
	} {
		t.Run(jobs, func(t *testing.T) {
			s := start(t, exec.Command(steady, strings.Fields(jobs)...))
			const loads = 12
			for range loads {
				s.mustLoad(t, lib)
			}
			if !strings.Contains(jobs, "semaphore") { // it takes a second to come round
				s.mustBeWell(t)
			}
			if n := s.copies(); n != loads {
				t.Errorf("%d copies are loaded, want %d", n, loads)
			}
			fds, _ := filepath.Glob(s.Path("fd/*"))
			for _, fd := range fds {
				if name, _ := os.Readlink(fd); strings.Contains(name, "memfd") {
					t.Errorf("%s is still open", name)
				}
			}
		})
	}
}

func TestLoadUnderOtherCLibraries(t *testing.T) {
	lib, _ := buildLibrary(t)
	old := func(flags ...string) func(*testing.T) string {
		return func(t *testing.T) string {
			root := os.Getenv("XTOP_SYSROOT")
			if root == "" {
				t.Skip("needs XTOP_SYSROOT, a glibc 2.17 sysroot")
			}
			loader := "ld-linux-x86-64.so.2"
			if runtime.GOARCH == "arm64" {
				root, loader = filepath.Join(root, "../../aarch64-conda-linux-gnu/sysroot"), "ld-linux-aarch64.so.1"
			}
			return testenv.Compile(t, "gcc", "harm/steady.c", append(flags, "-isystem", root+"/usr/include", "--sysroot="+root, "-B"+root+"/usr/lib64", "-L"+root+"/lib64",
				"-Wl,--dynamic-linker="+root+"/lib64/"+loader+",--disable-new-dtags,-rpath="+root+"/lib64")...)
		}
	}
	for name, build := range map[string]func(*testing.T) string{
		"glibc 2.17":                    old("-pthread", "-ldl"),
		"glibc 2.17 without libpthread": old("-DBARE"),
		"musl":                          func(t *testing.T) string { return testenv.Compile(t, "musl-gcc", "harm/steady.c") },
	} {
		t.Run(name, func(t *testing.T) {
			steady := build(t)
			for _, job := range []string{"registers", "sleep", "epoll"} {
				s := start(t, exec.Command(steady, job))
				for range 3 {
					s.mustLoad(t, lib)
				}
				s.mustBeWell(t)
			}
		})
	}
}

// A sleep that started again at each load would never end here.
func TestSleepsKeepTheirLength(t *testing.T) {
	lib, _ := buildLibrary(t)
	s := start(t, exec.Command(buildSteady(t), "sleep"))
	testenv.Eventually(t, "the sleeps to end", func() bool {
		s.mustLoad(t, lib)
		return len(s.program.Fresh(t, 0)) > 0
	})
	s.mustBeWell(t)
}

func TestASignalDuringTheLoadEndsTheWait(t *testing.T) {
	lib, _ := buildLibrary(t)
	lib.Entry = "wake"
	steady := buildSteady(t)
	s := start(t, exec.Command(steady, "pause"))
	s.awaitBlocked(t)
	s.mustLoad(t, lib)
	if line := s.program.Line(t); line != "ok" {
		t.Fatal(line)
	}

	// The handler has SA_RESTART, so a read carries on.
	s = start(t, exec.Command(steady, "fgets"))
	s.awaitBlocked(t)
	s.mustLoad(t, lib)
	s.awaitBlocked(t)
	_, _ = io.WriteString(s.input, "line\n")
	if line := s.program.Line(t); line != "ok" {
		t.Fatal(line)
	}
}

func TestLoadWaitsForASafePoint(t *testing.T) {
	lib, _ := buildLibrary(t)
	unsafe := testenv.Compile(t, "gcc", "harm/unsafe.c")
	for place, want := range map[string][]hazard{
		"handler": {inHandler}, "loader": {inRuntime}, "stdio": {inRuntime}, "fork": {inRuntime},
		"coroutine": {foreignStack, noPath, stale, inRuntime}, "deep": {smallStack},
	} {
		t.Run(place, func(t *testing.T) {
			s := start(t, exec.Command(unsafe, place))
			s.awaitBlocked(t)
			s.mustRefuse(t, lib, want...)
			_, _ = io.WriteString(s.input, "x")
			s.mustLoad(t, lib)
		})
	}
	preloaded := exec.Command(unsafe, "malloc")
	preloaded.Env = []string{"LD_PRELOAD=" + testenv.Compile(t, "gcc", "harm/unsafe.c", "-DOWN_MALLOC", "-shared", "-fPIC")}
	for name, cmd := range map[string]*exec.Cmd{
		"allocator in a library":   preloaded,
		"allocator in the program": exec.Command(testenv.Compile(t, "gcc", "harm/unsafe.c", "-DOWN_MALLOC"), "malloc"),
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, cmd)
			s.mustRefuse(t, lib, inRuntime)
			_, _ = io.WriteString(s.input, "x")
			s.mustLoad(t, lib)
		})
	}
	t.Run("vfork child", func(t *testing.T) {
		s := start(t, exec.Command(testenv.Compile(t, "gcc", "harm/awkward.c", "-pthread"), "vfork"))
		job, err := target.NewJob(s.PID)
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range job.Processes() {
			if p != job.Root {
				s.Process = p
			}
		}
		s.awaitBlocked(t)
		s.mustRefuse(t, lib, notPthread)
	})
	t.Run("stopped job", func(t *testing.T) {
		s := start(t, exec.Command(buildSteady(t), "registers"))
		_ = syscall.Kill(s.PID, syscall.SIGSTOP)
		testenv.Eventually(t, "the stop", func() bool { stat, _ := s.Stat(s.PID); return stat.State == 'T' })
		s.mustRefuse(t, lib, signalled)
		_ = syscall.Kill(s.PID, syscall.SIGCONT)
		s.mustLoad(t, lib)
		s.mustBeWell(t)
	})
}

func (s subject) mustRefuse(t *testing.T, lib Library, want ...hazard) {
	t.Helper()
	var got hazard
	testenv.Eventually(t, "a thread to be judged", func() (judged bool) {
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		defer cancel()
		err := Load(ctx, s.Process, lib)
		if !errors.Is(err, context.DeadlineExceeded) || s.copies() > 0 {
			t.Fatalf("got %v with %d copies loaded, want no safe point", err, s.copies())
		}
		got, judged = errors.AsType[hazard](err)
		return judged
	})
	for _, h := range want {
		if got == h {
			return
		}
	}
	t.Errorf("got %q, want one of %q", got, want)
}

func TestLoadReportsFailures(t *testing.T) {
	lib, _ := buildLibrary(t)
	unresolved, _ := buildLibrary(t, "-DUNRESOLVED")
	s := start(t, exec.Command(buildSteady(t), "epoll"))
	for want, lib := range map[string]Library{
		"undefined symbol: missing_function": unresolved,
		"invalid ELF header":                 {Name: "probe", Image: make([]byte, 5000), Entry: "start"},
		"undefined symbol: absent":           {Name: "probe", Image: lib.Image, Entry: "absent"},
		"returned 7":                         {Name: "probe", Image: lib.Image, Entry: "refuse"},
		"needs an image":                     {Name: "probe", Entry: "start"},
	} {
		if err := load(s.Process, lib); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	s.mustBeWell(t)
	_ = syscall.Kill(s.PID, syscall.SIGKILL)
	if err := load(s.Process, lib); !errors.Is(err, target.ErrGone) {
		t.Errorf("got %v from a dead process", err)
	}
}

func TestStaticProgramsAreRefused(t *testing.T) {
	lib, _ := buildLibrary(t)
	s := start(t, exec.Command(testenv.Compile(t, "gcc", "harm/steady.c", "-static", "-DBARE"), "epoll"))
	for _, err := range []error{Check(s.Process), load(s.Process, lib)} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "statically linked") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLoadsAtOnce(t *testing.T) {
	lib, file := buildLibrary(t)
	s := start(t, exec.Command(buildSteady(t), "registers", "epoll"))
	var group errgroup.Group
	for range 4 {
		group.Go(func() error { return load(s.Process, lib) })
		group.Go(func() error {
			out, err := exec.Command(os.Args[0], "helper", "once", strconv.Itoa(s.PID), file).Output()
			if string(out) != "<nil>\n" {
				return errors.Join(err, errors.New(string(out)))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil || s.copies() != 8 {
		t.Fatalf("%v, with %d of 8 copies", err, s.copies())
	}
	s.mustBeWell(t)
}

func BenchmarkLoad(b *testing.B) {
	lib, _ := buildLibrary(b)
	s := start(b, exec.Command(buildSteady(b), "pause", "pause"))
	for b.Loop() {
		s.mustLoad(b, lib)
	}
}
