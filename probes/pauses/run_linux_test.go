package pauses

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPausesOfEveryPython(t *testing.T) {
	for i, python := range testenv.Pythons(t) {
		t.Run(strings.ReplaceAll(python, "/", "_"), func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(python, "-S", testenv.Path(t, "testdata/python/pauses.py"), "rounds")
			if i%2 == 0 && os.Geteuid() == 0 { // its threads then have two ids
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
			}
			checkPauses(t, cmd)
		})
	}
}

func checkPauses(t *testing.T, cmd *exec.Cmd) {
	input, err := cmd.StdinPipe()
	must(t, err)
	program := testenv.Start(t, cmd)
	job, err := target.NewJob(program.PID)
	must(t, err)
	resolver := stacks.NewResolver()
	defer resolver.Close()
	var events testenv.Events
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := Run(ctx, Config{Job: job, Stacks: resolver, Sink: &events}); err != nil {
			t.Error(err)
		}
	})
	stop := func() { cancel(); running.Wait() }
	defer stop()

	// A poller that is kept from the CPU misjudges a pause, so rounds are played until one has been judged well.
	found := func(name, function string, want time.Duration, since recorder.Time) bool {
		return slices.ContainsFunc(testenv.EventsOf[*recorder.SlowCall](&events), func(c *recorder.SlowCall) bool {
			return c.Name == name && c.Time > since && c.TID == program.PID && (c.Duration-want).Abs() < 10*time.Millisecond &&
				c.Stack.Cut == recorder.Complete && strings.HasPrefix(strings.Join(testenv.Names(c.Stack), ";"), "<module>;main;play_round;"+function)
		})
	}
	var rounds int64
	var collection, stall bool
	testenv.Eventually(t, "a collection and a stall with their lengths and stacks", func() bool {
		since := recorder.Now()
		_, err := fmt.Fprintln(input)
		must(t, err)
		var collected, held time.Duration
		_, err = fmt.Sscan(program.Line(t), &collected, &held)
		must(t, err)
		time.Sleep(20 * time.Millisecond)
		rounds++
		collection, stall = collection || found("generation 2", "tidy", collected, since), stall || found("GIL stall", "hog", held, since)
		return collection && stall
	})
	stop()
	counts := map[string]int64{}
	for _, c := range testenv.EventsOf[*recorder.Calls](&events) {
		counts[c.Name] += c.Count
	}
	// The first poll may come in the middle of a round.
	if old := counts["generation 2"]; old < 1 || old > rounds || counts["generation 0"] < 7*old || counts["generation 0"] > 7*rounds || counts["generation 1"] != 0 {
		t.Errorf("after %d rounds the counts are %v", rounds, counts)
	}
}
