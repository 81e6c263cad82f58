//go:build long

package causal_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/causal"
	"xtop/internal/session/command"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder/query"
)

// wantFirst holds on a loaded machine too, since the first region is most of a unit's time and the others very little.
func wantFirst(t *testing.T, l live, name string) {
	t.Helper()
	l.ranking(t, 5)
	c := l.await(t, "a clear gain", func(c query.Causal) bool {
		return slices.ContainsFunc(c.Regions, func(r query.CausalRegion) bool { return r.Name == name && r.Headline.Low > 0.25 })
	})
	if c.Regions[0].Name != name {
		t.Errorf("%s is not first", name)
	}
}

func lineOf(t *testing.T, function string) string {
	t.Helper()
	source, err := os.ReadFile(testenv.Path(t, "testdata/causal/jobs.c"))
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(source), "REGION "+function+"(")
	return "jobs.c:" + strconv.Itoa(1+strings.Count(before, "\n"))
}

// C25.
func TestLongLinesOfAnyDebugFormat(t *testing.T) {
	for _, flag := range []string{"-g", "-gdwarf-4"} {
		t.Run(flag, func(t *testing.T) {
			line := lineOf(t, "serve")
			plan := causal.Plan{Progress: "done", Regions: []string{"done", line}, Speedups: []int{90}}
			wantFirst(t, experiment(t, startJob(t, "serial", flag), plan), line)
		})
	}
}

func TestLongWaitsAndLatency(t *testing.T) {
	plan := causal.Plan{Progress: "load", Until: "ret:load", Regions: []string{"done", "wait:load"}, Speedups: []int{90}}
	l := experiment(t, startJob(t, "io"), plan)
	wantFirst(t, l, "wait:load")
	if c := l.result(t); !c.Study.Latency || c.Regions[0].Headline.Gain >= 1 {
		t.Errorf("%+v", c)
	}
	if err := l.Do(command.StopExperiments{}); err != nil {
		t.Fatal(err)
	}
	l.await(t, "the end", func(c query.Causal) bool { return !c.Study.Running })
	if err := l.Do(command.StartExperiments{Progress: "syscall:clock_nanosleep", Region: "wait:sleep"}); err != nil {
		t.Fatal(err)
	}
	l.await(t, "another study", func(c query.Causal) bool { return !c.Study.Latency && len(c.Regions) >= 3 && c.Experiments > 0 })
}

func TestLongPython(t *testing.T) {
	pythons := testenv.Pythons(t)
	for _, python := range slices.Compact([]string{pythons[0], pythons[max(0, len(pythons)-2)]}) {
		t.Run(python, func(t *testing.T) {
			t.Parallel()
			program := testenv.Converse(t, exec.Command(python, testenv.Path(t, "testdata/causal/steps.py")))
			plan := causal.Plan{Progress: "py:Worker.__call__", Regions: []string{"wait:disk", "py:fetch"}, Speedups: []int{90}}
			wantFirst(t, experiment(t, program.PID, plan), "py:fetch")
		})
	}
}

// The host only launches kernels and waits for them.
func TestLongGPUBound(t *testing.T) {
	testenv.OnEachDriver(t, func(t *testing.T, driver testenv.Driver) {
		program := testenv.Converse(t, driver.Command())
		program.Expect(t, "loop 100000", "done")
		plan := causal.Plan{Progress: "launch_many", Regions: []string{"launch_many", "gpu:spin"}, Speedups: []int{75}}
		l := experiment(t, program.PID, plan)
		wantFirst(t, l, "gpu:spin")
		if host := l.result(t).Regions[1].Headline; host.Low > 0.25 {
			t.Errorf("the host gains %+v", host)
		}
	})
}

// The window never ends, so nothing but its own polls can notice the mask.
func TestLongTicksEndWhenAThreadBeginsToMask(t *testing.T) {
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "causal/waiter.c", "-O2", "-pthread")))
	process, err := target.Open(program.PID)
	if err != nil {
		t.Fatal(err)
	}
	count := func(request string) (units, interrupted int) {
		if _, err := fmt.Sscan(program.Ask(t, request), &units, new(int), &interrupted); err != nil {
			t.Fatal(err)
		}
		return units, interrupted
	}
	awaitCalm := func(request string) {
		const stretch = 500 // units, in which each thread would have several ticks
		from, seen := count(request)
		testenv.Eventually(t, "work that is not interrupted", func() bool {
			units, interrupted := count("count")
			if interrupted != seen {
				from, seen = units, interrupted
			}
			return units > from+stretch
		})
	}
	awaitCalm("count")
	experiment(t, program.PID, causal.Plan{Progress: "done", Regions: []string{"busy"}, Speedups: []int{0}, Window: time.Hour})
	testenv.Eventually(t, "the handler of ticks", func() bool {
		status, _ := process.Status(program.PID)
		return status.Bits("SigCgt")&(1<<(syscall.SIGURG-1)) != 0
	})
	awaitCalm("count")
	awaitCalm("mask")
}
