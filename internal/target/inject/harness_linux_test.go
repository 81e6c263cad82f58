package inject

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

// TestMain doubles as an xtop of its own, to be killed or to run as another user: helper MODE PID LIBRARY.
func TestMain(m *testing.M) {
	if len(os.Args) != 5 || os.Args[1] != "helper" {
		os.Exit(m.Run())
	}
	mode := os.Args[2]
	pid, _ := strconv.Atoi(os.Args[3])
	image, _ := os.ReadFile(os.Args[4])
	p, err := target.Open(pid)
	if err != nil {
		panic(err)
	}
	lib := Library{Name: "probe", Image: image, Entry: "start"}
	if mode == "once" {
		fmt.Println(load(p, lib))
		return
	}
	if err := load(p, lib); err != nil {
		panic(err)
	}
	fmt.Println("ready")
	for {
		_ = load(p, lib)
		tids, _ := p.Threads()
		for _, tid := range tids {
			_ = p.Stop(tid, func(*target.Stopped) error { return nil })
		}
	}
}

func load(p *target.Process, lib Library) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return Load(ctx, p, lib)
}

func buildLibrary(tb testing.TB, flags ...string) (Library, string) {
	tb.Helper()
	file := testenv.Compile(tb, "gcc", "harm/library.c", append(flags, "-shared", "-fPIC", "-nostdlib")...)
	image, err := os.ReadFile(file)
	if err != nil {
		tb.Fatal(err)
	}
	return Library{Name: "probe", Image: image, Entry: "start"}, file
}

func buildSteady(tb testing.TB) string {
	tb.Helper()
	return testenv.Compile(tb, "gcc", "harm/steady.c", "-O1", "-pthread", "-ldl")
}

// helperPath returns a copy of the test binary that any user may run.
func helperPath(tb testing.TB) string {
	tb.Helper()
	path := testenv.Dir(tb) + "/helper"
	if out, err := exec.Command("cp", os.Args[0], path).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %s", err, out)
	}
	return path
}

type subject struct {
	*target.Process
	program *testenv.Program
	input   io.Writer
}

func start(tb testing.TB, cmd *exec.Cmd) subject {
	tb.Helper()
	input, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	program := testenv.Start(tb, cmd)
	p, err := target.Open(program.PID)
	if err != nil {
		tb.Fatal(err)
	}
	return subject{p, program, input}
}

func (s subject) mustLoad(tb testing.TB, lib Library) {
	tb.Helper()
	if err := load(s.Process, lib); err != nil {
		tb.Fatal(err, slices.Compact(s.program.Fresh(tb, 0)))
	}
}

// mustBeWell waits for every job of a steady program to pass its checks again.
func (s subject) mustBeWell(tb testing.TB) {
	tb.Helper()
	for range 2 {
		if lines := s.program.Fresh(tb, 0); slices.ContainsFunc(lines, func(l string) bool { return l != "ok" }) {
			tb.Fatal(lines[len(lines)-1])
		}
		if line := s.program.Line(tb); line != "ok" {
			tb.Fatal(line)
		}
	}
}

// copies counts the loaded copies of the test's library.
func (s subject) copies() (n int) {
	mappings, _ := s.Mappings()
	for _, m := range mappings {
		if m.Exec && m.Path == "/memfd:probe" {
			n++
		}
	}
	return n
}

func (s subject) awaitBlocked(tb testing.TB) {
	tb.Helper()
	testenv.Eventually(tb, "a wait", func() bool {
		stat, _ := s.Stat(s.PID)
		return stat.State == 'S'
	})
}
