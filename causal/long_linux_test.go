//go:build long

package causal_test

import (
	"cmp"
	"debug/elf"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"xtop/internal/experiments"
	"xtop/internal/format"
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

func wantLittleOfSecond(t *testing.T, l live) {
	t.Helper()
	l.await(t, "the second region to gain little", func(c query.Causal) bool { return math.Abs(c.Regions[1].Headline.Gain) < 0.25 })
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
			plan := experiments.Plan{Progress: "done", Regions: []string{"done", line}, Speedups: []int{90}}
			wantFirst(t, experiment(t, startJob(t, "serial", flag), plan), line)
		})
	}
}

func TestLongWaitsAndLatency(t *testing.T) {
	plan := experiments.Plan{Progress: "load", Until: "ret:load", Regions: []string{"done", "wait:load"}, Speedups: []int{90}}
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
			plan := experiments.Plan{Progress: "py:Worker.__call__", Regions: []string{"wait:disk", "py:fetch"}, Speedups: []int{90}}
			wantFirst(t, experiment(t, program.PID, plan), "py:fetch")
		})
		t.Run(python+" returns and own code", func(t *testing.T) {
			t.Parallel()
			program := testenv.Converse(t, exec.Command(python, testenv.Path(t, "testdata/causal/steps.py")))
			plan := experiments.Plan{Progress: "ret:py:Worker.__call__", Regions: []string{"self:py:step", "self:py:fetch"}, Speedups: []int{90}}
			l := experiment(t, program.PID, plan)
			wantFirst(t, l, "self:py:fetch")
			wantLittleOfSecond(t, l)
		})
	}
}

// The host only launches kernels and waits for them.
func TestLongGPUBound(t *testing.T) {
	testenv.OnEachDriver(t, func(t *testing.T, driver testenv.Driver) {
		program := testenv.Converse(t, driver.Command())
		program.Expect(t, "loop 100000", "done")
		plan := experiments.Plan{Progress: "launch_many", Regions: []string{"launch_many", "gpu:spin"}, Speedups: []int{75}}
		l := experiment(t, program.PID, plan)
		wantFirst(t, l, "gpu:spin")
		if host := l.result(t).Regions[1].Headline; host.Low > 0.25 {
			t.Errorf("the host gains %+v", host)
		}
	})
}

// The GPU waits for the loader.
func TestLongLoaderBound(t *testing.T) {
	testenv.OnEachDriver(t, func(t *testing.T, driver testenv.Driver) {
		program := testenv.Converse(t, driver.Command())
		program.Expect(t, "loop-fed 20000", "done")
		plan := experiments.Plan{Progress: "gpu:spin", Regions: []string{"decode", "gpu:spin"}, Speedups: []int{75}}
		l := experiment(t, program.PID, plan)
		wantFirst(t, l, "decode")
		wantLittleOfSecond(t, l)
	})
}

func TestLongClassesOfWaits(t *testing.T) {
	for job, wait := range map[string]string{"naps": "wait:sleep", "files": "wait:disk", "queue": "wait:lock"} {
		t.Run(wait, func(t *testing.T) {
			t.Parallel()
			absent := map[string]string{"naps": "wait:lock", "files": "wait:sleep", "queue": "wait:disk"}[job]
			l := experiment(t, startJob(t, job), experiments.Plan{Progress: "usdt:jobs:done", Regions: []string{wait, absent}, Speedups: []int{90}})
			wantFirst(t, l, wait)
		})
	}
}

func TestLongTicksGiveWayToTheProgramsOwnSignals(t *testing.T) {
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "causal/waiter.c", "-O2", "-pthread")))
	unharmedAfter := func(request string) {
		t.Helper()
		const stretch = 400 // units, in which each thread would have many ticks
		var from, units, harm int
		testenv.Eventually(t, "work", func() bool {
			if _, err := fmt.Sscan(program.Ask(t, request), &units, new(int), &harm); err != nil || harm > 0 {
				t.Fatalf("harmed %d times by %q (%v)", harm, request, err)
			}
			from = cmp.Or(from, units)
			return units > from+stretch
		})
	}
	refused := func(c query.Causal) bool {
		return c.Study.Running && strings.Contains(strings.Join(c.Study.Warnings, " "), "its own use for SIGURG")
	}
	l := experiment(t, program.PID, experiments.Plan{Progress: "done", Regions: []string{"self:between"}, Speedups: []int{25}, Window: 100 * time.Millisecond})
	l.await(t, "ticks", func(c query.Causal) bool { return c.Debt > 0 })
	unharmedAfter("mask")
	unharmedAfter("handle")
	l.await(t, "a warning", refused)

	// A later study has not seen the handler being set.
	if err := l.Do(command.StopExperiments{}); err != nil {
		t.Fatal(err)
	}
	l.await(t, "the end", func(c query.Causal) bool { return !c.Study.Running })
	if err := l.Do(command.StartExperiments{}); err != nil {
		t.Fatal(err)
	}
	l.await(t, "the warning again", refused)
	unharmedAfter("count")
}

// pthread_create blocks all signals for a moment, which costs its thread the ticks for over a second.
func TestLongNoExperimentIsBlindToAThreadThatStartsOthers(t *testing.T) {
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "causal/waiter.c", "-O2", "-pthread")))
	l := experiment(t, program.PID, experiments.Plan{Progress: "done", Regions: []string{"self:busy"}, Speedups: []int{25}})
	seen := l.await(t, "ticks", func(c query.Causal) bool { return c.Debt > 0 })
	notes := func(c query.Causal) string {
		const inARow = 5 // a starved thread can miss a few
		if c.Debt > seen.Debt {
			seen = c
		} else if c.Experiments >= seen.Experiments+inARow {
			t.Fatalf("%d experiments found no time in the region", c.Experiments-seen.Experiments)
		}
		return c.Study.Remedy + strings.Join(c.Study.RegionNotes, "")
	}

	program.Ask(t, "spawn")
	until := seen.Experiments + 30
	l.await(t, "more experiments", func(c query.Causal) bool {
		if said := notes(c); said != "" {
			t.Fatalf("the experiments did not wait for the ticks: %s", said)
		}
		return c.Experiments > until
	})

	program.Ask(t, "always")
	l.await(t, "a note and a warning", func(c query.Causal) bool {
		return strings.Contains(notes(c), "dropped") && strings.Contains(strings.Join(c.Study.Warnings, ""), "cannot be sampled")
	})
}

func TestLongASpeedUpThatStopsTheJobIsGivenUp(t *testing.T) {
	program := testenv.Start(t, exec.Command(testenv.Compile(t, "gcc", "causal/crowd.c", "-O2", "-pthread")))
	l := experiment(t, program.PID, experiments.Plan{Progress: "done", Regions: []string{"doze"}, Speedups: []int{90, 1}})
	c := l.await(t, "a note, and experiments at the other speed-up", func(c query.Causal) bool {
		return strings.Contains(strings.Join(c.Study.RegionNotes, ""), "90% all but stops the job") && c.Experiments >= 2
	})
	if c.Regions[0].Headline.Experiments != 0 {
		t.Errorf("the headline has %+v", c.Regions[0].Headline)
	}
}

// startOfCode reads how a process's C library begins a function that the ledger hooks.
func startOfCode(t *testing.T, pid int, function string) (code [5]byte) {
	t.Helper()
	p, err := target.Open(pid)
	if err != nil {
		t.Fatal(err)
	}
	mappings, _ := p.Mappings()
	libc := mappings[slices.IndexFunc(mappings, func(m target.Mapping) bool { return format.NamesLibrary("libc", m.Path) })]
	file, err := elf.Open(libc.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close() //nolint:errcheck // it was only read
	symbols, _ := file.DynamicSymbols()
	symbol := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == function })]
	if _, err := p.ReadMemory(code[:], libc.Start+symbol.Value); err != nil {
		t.Fatal(err)
	}
	return code
}

func TestLongHooksAreOutWhileTheJobMakesNoProgress(t *testing.T) {
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "causal/waiter.c", "-O2", "-pthread")))
	plain := startOfCode(t, program.PID, "pthread_mutex_lock")
	hooked := func() bool { return startOfCode(t, program.PID, "pthread_mutex_lock") != plain }
	l := experiment(t, program.PID, experiments.Plan{Progress: "done", Regions: []string{"between"}})
	l.await(t, "experiments", func(c query.Causal) bool { return c.Experiments > 0 && hooked() })
	program.Ask(t, "quiet")
	before := l.await(t, "a rest", func(c query.Causal) bool {
		return strings.Contains(c.Study.Note, "no longer being reached") && !hooked()
	})
	program.Ask(t, "quiet")
	l.await(t, "more experiments", func(c query.Causal) bool { return c.Debt > before.Debt && c.Study.Note == "" && hooked() })
}
