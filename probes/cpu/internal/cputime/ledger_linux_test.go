package cputime

import (
	"os/exec"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func TestLedgerCountsEachChildOnce(t *testing.T) {
	program := testenv.Compile(t, "gcc", "cpu/awkward.c", "-O2", "-pthread")
	// Each child uses 50 ms. The first four run unwatched; the others stay, in a subshell, until they have been read.
	cmd := exec.Command("sh", "-c", `four() { for i in 1 2 3 4; do "$0" once; done; }
		echo ready; read x; four; echo; read x; (four; echo; read x; true); echo; read x`, program)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	shell := testenv.Start(t, cmd)
	job, err := target.NewJob(shell.PID)
	if err != nil {
		t.Fatal(err)
	}
	ledger := NewLedger(job)
	for step, want := range []time.Duration{200 * time.Millisecond, 200 * time.Millisecond, 0} {
		_, _ = stdin.Write([]byte("\n"))
		shell.Line(t)
		job.Refresh()
		seen, unseen := ledger.Read()
		if got := seen.Plus(unseen).Total(); (got - want).Abs() > 70*time.Millisecond {
			t.Errorf("step %d: %v seen and %v unseen, want %v in all", step, seen, unseen, want)
		}
	}
}
