package stacks

import (
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/symbols"
	"xtop/internal/testenv"
	"xtop/internal/unwind"
	"xtop/recorder"
)

func TestKernelFrames(t *testing.T) {
	t.Parallel()
	s := start(t, buildScenes(t, "gcc"), "deep", "1")
	in := s.captureIn("spin")
	user := s.Stack(in, nil).Frames
	in.Kernel = []uint64{0xffffffff81000100, 0xffffffff81000200}
	kernel := []recorder.Frame{{Module: symbols.Kernel(), Addr: in.Kernel[0]}, {Module: symbols.Kernel(), Addr: in.Kernel[1] - 1}}
	if got := s.Stack(in, nil); !slices.Equal(got.Frames, append(kernel, user...)) {
		t.Errorf("with user registers: %v", got)
	}
	if got := s.Stack(&Input{Kernel: in.Kernel}, nil); !slices.Equal(got.Frames, kernel) || got.Cut != recorder.Complete {
		t.Errorf("without: %v", got)
	}
	wantStack(t, s.Stack(&Input{}, nil), `^CUT\(unknown code\);\[unknown\]$`)
}

func TestBeyondTheCopy(t *testing.T) {
	t.Parallel()
	path := buildScenes(t, "gcc")
	for scene, whole := range map[string]string{
		"big":      `^_start;.*;main;big_frame;`,
		"altstack": `^CUT\(stack copy ran out\);`, // nothing in the copy can vouch for the interrupted stack
	} {
		t.Run(scene, func(t *testing.T) {
			s := start(t, path, scene)
			in := s.captureIn("spin")
			wantStack(t, s.Stack(in, nil), `^CUT\(stack copy ran out\);.*settle;spin$`)
			in.Snapshot.Live = s.target
			wantStack(t, s.Stack(in, nil), whole+`.*settle;spin$`)
			s.kill()
			wantStack(t, s.Stack(in, nil), `^CUT\(stack copy ran out\);.*settle;spin$`)
		})
	}
	t.Run("a stack that has changed since is not joined", func(t *testing.T) {
		s, send := startWithInput(t, newResolver(t), path, "paths")
		in := s.captureWaiting()
		in.Snapshot.Live = s.target
		wantStack(t, s.Stack(in, nil), `^_start;.*;main;(nested_left;){101}hold;`)
		send("")
		s.program.Line(t)
		wantStack(t, s.Stack(in, nil), `^CUT\(stack copy ran out\);(nested_left;)+hold;`)
	})
}

func TestGoroutineStackBeyondTheCopyIsCut(t *testing.T) {
	t.Parallel()
	s := start(t, testenv.CompileGo(t, "stacks/runtime.go"), "clock")
	for range 10 {
		var in *Input
		testenv.Eventually(t, "a sample on the system stack", func() bool {
			in = s.capture(perfCopy)
			return s.Stack(in, nil).Cut == recorder.CutStackCopy
		})
		in.Snapshot.Live = s.target
		wantStack(t, s.Stack(in, nil), `^CUT\(stack copy ran out\);`)
	}
}

func TestPythonDeeperThanTheCopy(t *testing.T) {
	t.Parallel()
	const depth, samples = 50, 100
	pythons := testenv.Pythons(t)
	s := start(t, pythons[len(pythons)-1], testenv.Path(t, "testdata/split/split.py"), strconv.Itoa(depth))
	var cut []string
	short := 0
	for range samples {
		in := s.capture(4 << 10)
		if s.Stack(in, nil).Cut == recorder.CutStackCopy {
			short++
		}
		in.Snapshot.Live = s.target
		if text := describe(s.Stack(in, nil)); !strings.HasPrefix(text, "_start;") || !strings.Contains(text, ";root_loop;") {
			cut = append(cut, text)
		}
	}
	// The thread may be on its way up or down when the rest is read.
	if len(cut) > samples/10 || short < samples/2 {
		t.Errorf("of %d stacks, %d outgrow the copy and %d stay cut: %.300q", samples, short, len(cut), cut)
	}
	if version, err := s.PythonStatus(); !strings.HasPrefix(version, "3.") {
		t.Errorf("PythonStatus() = %q, %v", version, err)
	}
}

func TestPythonComesAndGoes(t *testing.T) {
	t.Parallel()
	args := []string{"exec", testenv.Pythons(t)[0], testenv.Path(t, "testdata/split/split.py")}
	s, send := startWithInput(t, newResolver(t), buildScenes(t, "gcc"), args...)
	if version, err := s.PythonStatus(); version != "" || err != nil {
		t.Errorf("before Python: version %q, %v", version, err)
	}
	send("")
	s.program.Line(t)
	s.expectMostly(`^_start;.*;root_loop;(.*;)?step;(.*;)?w60;(.*;)?spin`)

	off := newResolver(t)
	off.NoPython = true
	in := s.capture(perfCopy)
	if text := describe(off.Process(s.target).Stack(in, nil)); !strings.HasPrefix(text, "_start;") || strings.Contains(text, "root_loop") {
		t.Errorf("with NoPython: %s", text)
	}

	s.Preload()
	s.kill()
	wantStack(t, s.Stack(in, nil), `^CUT\(interpreter frames unreadable\);_start;`)
}

func TestConcurrentUse(t *testing.T) {
	t.Parallel()
	r := newResolver(t)
	r.modules.files.limit = 1
	s := startCommand(t, r, exec.Command(buildScenes(t, "gcc"), "signal"))
	in := s.captureIn("spin")
	var group sync.WaitGroup
	for _, hint := range []func(){s.MappingsChanged, s.Preload, func() { r.Forget(s.target.PID) }, func() {}} {
		group.Go(func() {
			for range 50 {
				hint()
				if text := describe(r.Process(s.target).Stack(in, nil)); !strings.HasPrefix(text, "_start;") {
					t.Error(text)
				}
			}
		})
	}
	group.Wait()
}

type countedMemory struct {
	unwind.Memory
	reads int
}

func (m *countedMemory) ReadMemory(b []byte, addr uint64) (int, error) {
	m.reads++
	return m.Memory.ReadMemory(b, addr)
}

func TestWarmStackNeitherAllocatesNorReads(t *testing.T) {
	s := start(t, buildScenes(t, "gcc"), "signal")
	in := s.captureIn("spin")
	live := &countedMemory{Memory: s.target}
	in.Snapshot.Live = live
	stack := s.Stack(in, nil)
	s.kill()
	clock := s.resolver.modules.files.clock.Load()
	allocs := testing.AllocsPerRun(1000, func() { stack = s.Stack(in, stack.Frames) })
	if fileReads := s.resolver.modules.files.clock.Load() - clock; allocs != 0 || fileReads != 0 || live.reads != 0 {
		t.Errorf("%v allocations, %d reads of files, %d of the process", allocs, fileReads, live.reads)
	}
	wantStack(t, stack, `^_start;.*\[signal\];.*spin$`)
}

func threadTime() int64 {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts)
	return ts.Nano()
}

func BenchmarkStack(b *testing.B) {
	measure := func(b *testing.B, s *subject, in *Input) {
		stack := s.Stack(in, nil)
		wantStack(b, stack, "^(_start|runtime.goexit);")
		s.kill()
		b.ReportAllocs()
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		began := threadTime()
		for b.Loop() {
			stack = s.Stack(in, stack.Frames)
		}
		b.ReportMetric(float64(threadTime()-began)/float64(b.N*len(stack.Frames)), "cpu-ns/frame")
		b.ReportMetric(float64(len(stack.Frames)), "frames")
	}
	for _, toy := range testenv.Toys {
		b.Run(toy.Name, func(b *testing.B) {
			s := start(b, toy.Build(b))
			measure(b, s, s.captureIn("spin"))
		})
	}
	b.Run("deep", func(b *testing.B) {
		s := start(b, buildScenes(b, "gcc"), "deep", "1000")
		measure(b, s, s.captureIn("spin"))
	})
	b.Run("interpreter", func(b *testing.B) {
		r := newResolver(b)
		r.NoPython = true
		s := startCommand(b, r, exec.Command(testenv.Pythons(b)[0], testenv.Path(b, "testdata/split/split.py"), "50"))
		in := s.capture(512 << 10)
		for len(s.Stack(in, nil).Frames) < 200 {
			in = s.capture(512 << 10)
		}
		measure(b, s, in)
	})
}
