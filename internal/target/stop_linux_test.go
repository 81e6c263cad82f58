package target_test

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func nothing(*target.Stopped) error { return nil }

type stopper func(p *target.Process, tid int, while func(*target.Stopped) error) error

func stopInSeries(p *target.Process, tid int, while func(*target.Stopped) error) (err error) {
	visit := &target.Visit{Process: p, TID: tid, While: while, Done: func(result error) { err = result }}
	target.StopEach(func() *target.Visit {
		next := visit
		visit = nil
		return next
	})
	return err
}

func bothWays(t *testing.T, test func(*testing.T, stopper)) {
	t.Helper()
	t.Run("alone", func(t *testing.T) { test(t, (*target.Process).Stop) })
	t.Run("in a series", func(t *testing.T) { test(t, stopInSeries) })
}

// stopAll stops each thread once, and returns how many stops came off.
func stopAll(t *testing.T, stop stopper, p *target.Process) (stopped int) {
	t.Helper()
	tids, _ := p.Threads()
	for _, tid := range tids {
		if err := stop(p, tid, nothing); err == nil {
			stopped++
		} else if !errors.Is(err, target.ErrGone) && !errors.Is(err, target.ErrUnresponsive) {
			t.Fatal(err)
		}
	}
	return stopped
}

func mustStop(t *testing.T, stop stopper, p *target.Process, while func(*target.Stopped) error) {
	t.Helper()
	testenv.Eventually(t, "a stop", func() bool {
		err := stop(p, p.PID, while)
		if err != nil && !errors.Is(err, target.ErrUnresponsive) {
			t.Fatal(err)
		}
		return err == nil
	})
}

func TestStopGivesRegistersAndDetaches(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		a := startAwkward(t, "idle")
		a.awaitState(t, 'S')
		var pc uint64
		var during target.Stat
		mustStop(t, stop, a.Process, func(s *target.Stopped) error {
			regs, err := s.Regs()
			pc = regs.PC
			during, _ = a.Stat(s.TID)
			return err
		})
		want, at := "\x0f\x05", pc-2
		if runtime.GOARCH == "arm64" { // whose kernel has moved it back already
			want, at = "\x01\x00\x00\xd4", pc
		}
		code := make([]byte, len(want))
		if _, err := a.ReadMemory(code, at); err != nil || string(code) != want {
			t.Errorf("at the pc lies % x (%v), want a system call instruction", code, err)
		}
		if status, _ := a.Status(a.PID); during.State != 't' || status.Field("TracerPid") != "0" {
			t.Errorf("state %c during the stop, tracer %s after it", during.State, status.Field("TracerPid"))
		}
		if err := stop(a.Process, 1, nothing); !errors.Is(err, target.ErrGone) {
			t.Errorf("stopping another process's thread: %v", err)
		}
	})
}

func TestStopGoesUnnoticed(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		program, steady := awkward(t), testenv.Compile(t, "gcc", "harm/steady.c", "-pthread", "-ldl")
		for name, cmd := range map[string]*exec.Cmd{
			"signals":          exec.Command(program, "signals"),
			"exec":             exec.Command(program, "exec"),
			"threads that end": exec.Command(program, "churn"),
			"waits":            exec.Command(steady, "epoll", "recv", "sigwait", "masked", "sleep"),
		} {
			t.Run(name, func(t *testing.T) {
				a := start(t, cmd)
				for stops := 0; stops < 600 && a.Alive(); {
					stops += stopAll(t, stop, a.Process)
				}
				for _, line := range a.program.Fresh(t, 2) {
					if line != "ok" {
						t.Fatal(line)
					}
				}
			})
		}
	})
}

func TestStopNamesAnotherTracer(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		a := startAwkward(t, "idle")
		tracer := exec.Command(testenv.Tool(t, "strace"), "-qq", "-o", "/dev/null", "-p", strconv.Itoa(a.PID))
		if err := tracer.Start(); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = errors.Join(tracer.Process.Kill(), tracer.Wait()) }()
		testenv.Eventually(t, "strace", func() bool { return a.CanStop() != nil })
		if err := stop(a.Process, a.PID, nothing); !errors.Is(err, target.ErrTraced) || !strings.Contains(err.Error(), "by pid "+strconv.Itoa(tracer.Process.Pid)) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStopLeavesAStoppedJobStopped(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		a := startAwkward(t, "idle")
		_ = syscall.Kill(a.PID, syscall.SIGSTOP)
		a.awaitState(t, 'T')
		signalled := false
		mustStop(t, stop, a.Process, func(s *target.Stopped) error { signalled = s.Signalled; return nil })
		if !signalled {
			t.Error("the stop is not marked as the job's own")
		}
		a.awaitState(t, 'T')
		_ = syscall.Kill(a.PID, syscall.SIGCONT)
		a.awaitState(t, 'S')
	})
}

func TestStopGivesUpOnAThreadInTheKernel(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		for _, hold := range []bool{false, true} {
			a := startAwkward(t, "vfork")
			a.awaitState(t, 'D')
			for range 2 {
				if err := stop(a.Process, a.PID, func(*target.Stopped) error { panic("ran late") }); !errors.Is(err, target.ErrUnresponsive) {
					t.Fatalf("got %v", err)
				}
			}
			if hold {
				release := target.HoldStops()
				if status, _ := a.Status(a.PID); status.Field("TracerPid") != "0" {
					t.Error("still traced while stops are held")
				}
				if err := stop(a.Process, a.PID, nothing); !errors.Is(err, target.ErrHeld) {
					t.Errorf("got %v while stops are held", err)
				}
				release()
			}
			_, _ = io.WriteString(a.input, "x")
			if line := a.program.Line(t); line != "resumed" {
				t.Fatal(line)
			}
			mustStop(t, stop, a.Process, nothing)
		}
	})
}

func TestStopKeepsAChildsExitStatus(t *testing.T) {
	bothWays(t, func(t *testing.T, stop stopper) {
		program := awkward(t)
		for round := range 20 {
			cmd := exec.Command(program, "exit")
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			p := open(t, cmd.Process.Pid)
			ended := make(chan error)
			go func() { ended <- errors.Join(p.WaitExit(context.Background()), cmd.Wait()) }()
			killed := false
			for p.Alive() {
				_ = stop(p, p.PID, func(*target.Stopped) error {
					if round%2 == 1 {
						killed = syscall.Kill(p.PID, syscall.SIGKILL) == nil
					}
					return nil
				})
			}
			want := map[bool]string{false: "exit status 42", true: "signal: killed"}[killed]
			if err := <-ended; err == nil || err.Error() != want {
				t.Fatalf("got %v, want %s", err, want)
			}
		}
	})
}

func BenchmarkStop(b *testing.B) {
	a := startAwkward(b, "idle")
	for b.Loop() {
		_ = a.Stop(a.PID, nothing)
	}
}
