package target_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// TestMain doubles as another user's xtop: it prints what it can learn of the pid in "inspect PID".
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "inspect" {
		os.Exit(m.Run())
	}
	pid, _ := strconv.Atoi(os.Args[2])
	job, err := target.NewJob(pid)
	if err != nil {
		panic(err)
	}
	p := job.Root
	info, _ := p.Info()
	_, err = p.Mappings()
	fmt.Printf("%s rank %d\n%v\n%v\n%v\n", info.Name, info.Rank, err, p.CanStop(), p.Stop(pid, func(*target.Stopped) error { return nil }))
}

// fork makes a thread of the program start a child and a grandchild, and returns the child.
func (r running) fork(t *testing.T) int {
	t.Helper()
	_, _ = io.WriteString(r.input, "x")
	pid, err := strconv.Atoi(r.program.Line(t))
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func TestJobFollowsDescendants(t *testing.T) {
	program := awkward(t)
	for _, name := range []string{"forks", "headless", "crowd", "forks without children files"} {
		t.Run(name, func(t *testing.T) {
			mode, _, without := strings.Cut(name, " ")
			if without {
				target.WithoutChildrenFiles(t)
			}
			a := start(t, exec.Command(program, mode))
			old := a.fork(t)
			job, err := target.NewJob(a.PID)
			if err != nil {
				t.Fatal(err)
			}
			want := func(members int) {
				t.Helper()
				if got := len(job.Processes()); got != members {
					t.Fatalf("%d members, want %d", got, members)
				}
			}
			want(3)
			start(t, exec.Command(program, "idle")) // a stranger
			first, young := job.Member(old), a.fork(t)
			job.Refresh()
			want(5)
			if job.Member(young) == nil || job.Member(old) != first {
				t.Error("a child is missing, or has changed its pointer")
			}

			_ = syscall.Kill(old, syscall.SIGKILL)
			if err := first.WaitExit(t.Context()); err != nil {
				t.Fatal(err)
			}
			job.Refresh()
			want(4) // its orphan stays
		})
	}
}

func TestProcessOutlivesItsMainThread(t *testing.T) {
	a := startAwkward(t, "headless")
	a.awaitState(t, 'Z')
	mappings, err := a.Mappings()
	if err != nil || len(mappings) == 0 || !a.Alive() {
		t.Fatalf("%d mappings, %v, alive %v", len(mappings), err, a.Alive())
	}
	var magic [4]byte
	if _, err := a.ReadMemory(magic[:], mappings[0].Start); err != nil || string(magic[:]) != "\x7fELF" {
		t.Errorf("read %q, %v", magic, err)
	}
	if info, _ := a.Info(); len(info.Command) != 2 {
		t.Errorf("got %+v", info)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := a.WaitExit(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("WaitExit: %v", err)
	}
}

func TestOpenMappedIgnoresAReplacement(t *testing.T) {
	program := awkward(t)
	a := start(t, exec.Command(program, "idle"))
	if err := errors.Join(os.Remove(program), os.WriteFile(program, []byte("another"), 0o600)); err != nil {
		t.Fatal(err)
	}
	mappings, _ := a.Mappings()
	f, err := a.OpenMapped(mappings[0])
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if text, _ := io.ReadAll(f); !mappings[0].Deleted || !strings.HasPrefix(string(text), "\x7fELF") {
		t.Errorf("%+v holds %.8q", mappings[0], text)
	}
}

func TestOpenRefuses(t *testing.T) {
	a := startAwkward(t, "forks")
	tids, _ := a.Threads()
	thread := tids[slices.IndexFunc(tids, func(tid int) bool { return tid != a.PID })]
	cases := map[int]string{0: "no such process", -5: "no such process", 1 << 30: "no such process", thread: "instead: " + strconv.Itoa(a.PID)}
	if name, _ := os.ReadFile("/proc/2/comm"); string(name) == "kthreadd\n" { // not visible in a container
		cases[2] = "kernel thread"
	}
	for pid, want := range cases {
		if _, err := target.Open(pid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("pid %d: got %v, want %q", pid, err, want)
		}
	}
}

func TestAnEndedProcessIsGone(t *testing.T) {
	cmd := exec.Command(awkward(t), "idle")
	a := start(t, cmd)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	_, info := a.Info()
	_, mappings := a.Mappings()
	_, threads := a.Threads()
	_, memory := a.ReadMemory(make([]byte, 1), 0x400000)
	for i, err := range []error{info, mappings, threads, memory} {
		if !errors.Is(err, target.ErrGone) || a.Alive() {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestRankComesFromTheStart(t *testing.T) {
	const script = `import os; os.environ["RANK"] = "9"; print("ready", flush=True); input()`
	for environment, want := range map[string]int{"RANK=3": 3, "OTHER=3": recorder.NoRank} {
		cmd := exec.Command(testenv.Tool(t, "python3"), "-c", script)
		cmd.Env = []string{environment, "PATH=" + os.Getenv("PATH")}
		if info, err := start(t, cmd).Info(); err != nil || info.Rank != want {
			t.Errorf("%s: rank %d, %v", environment, info.Rank, err)
		}
	}
}

func TestAProcessThatIsNotOurs(t *testing.T) {
	testenv.Root(t)
	program, inspector := awkward(t), testenv.Dir(t)+"/inspector"
	if out, err := exec.Command("cp", os.Args[0], inspector).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for cause, cmd := range map[string]*exec.Cmd{
		"another user": exec.Command(program, "idle"),
		"permission":   testenv.AsNobody(exec.Command(program, "private")),
	} {
		cmd.Env = []string{"RANK=3"}
		out, _ := testenv.AsNobody(exec.Command(inspector, "inspect", strconv.Itoa(start(t, cmd).PID))).CombinedOutput()
		text := string(out)
		if !strings.HasPrefix(text, fmt.Sprintf("awkward rank %d\n", recorder.NoRank)) || !strings.Contains(text, cause) || strings.Count(text, "Try: sudo") != 3 {
			t.Errorf("got %s", text)
		}
	}
}

func BenchmarkRefreshWith300Threads(b *testing.B) {
	job, err := target.NewJob(startAwkward(b, "crowd").PID)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		job.Refresh()
	}
}
