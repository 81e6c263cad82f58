package target_test

import (
	"io"
	"os/exec"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func awkward(tb testing.TB) string {
	tb.Helper()
	return testenv.Compile(tb, "gcc", "harm/awkward.c", "-pthread")
}

type running struct {
	*target.Process
	program *testenv.Program
	input   io.Writer
}

func startAwkward(tb testing.TB, mode string) running {
	tb.Helper()
	return start(tb, exec.Command(awkward(tb), mode))
}

func start(tb testing.TB, cmd *exec.Cmd) running {
	tb.Helper()
	input, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	program := testenv.Start(tb, cmd)
	return running{open(tb, program.PID), program, input}
}

func open(tb testing.TB, pid int) *target.Process {
	tb.Helper()
	p, err := target.Open(pid)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

func (r running) awaitState(tb testing.TB, state byte) {
	tb.Helper()
	testenv.Eventually(tb, "state "+string(state), func() bool {
		stat, _ := r.Stat(r.PID)
		return stat.State == state
	})
}
