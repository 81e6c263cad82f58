package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

const tries = 5

func (c *comparison) firstLook() error {
	table(fmt.Sprintf("From the command to its answer, %d times each. The flame graph must show `aeMain`, on a terminal of 160x48.", tries),
		"Answer", "Profiler", "Median", "Slowest")
	graph := func(cmd *exec.Cmd) (time.Duration, error) {
		return measure.FirstMatch(cmd, regexp.MustCompile("aeMain"))
	}
	pythonErr := c.withToy(deepPythonToy, func(p *measure.Program) error {
		const answer = "`dump` of Python, 50 `__call__`s deep"
		return errors.Join(
			c.timeEach(answer, []profiler{xtopAsRoot, xtopAsOwner}, measure.Timed, "dump", strconv.Itoa(p.PID)),
			c.timeEach(answer, []profiler{pySpyRaw}, measure.Timed, "dump", "-p", strconv.Itoa(p.PID)))
	})
	if pythonErr != nil {
		return pythonErr
	}
	return c.withRedis(func(pid int) error {
		both := []profiler{xtopAsRoot, xtopAsOwner}
		return errors.Join(
			c.timeEach("`dump` of Redis", both, measure.Timed, "dump", strconv.Itoa(pid)),
			c.timeEach("First flame graph of Redis", both, graph, "attach", strconv.Itoa(pid)))
	})
}

func (c *comparison) timeEach(answer string, profilers []profiler, timed func(*exec.Cmd) (time.Duration, error), args ...string) error {
	for _, p := range present(answer, profilers) {
		var times []float64
		for range tries {
			took, err := timed(c.command(p, args...))
			if err != nil {
				return fmt.Errorf("%s, %s: %w", answer, p.name, err)
			}
			times = append(times, took.Seconds())
		}
		fmt.Printf("| %s | %s | %.3f s | %.3f s |\n", answer, p.name, measure.Median(times), slices.Max(times))
	}
	return nil
}

var benchmarkLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+([\d.]+) ns/op`)

func (c *comparison) views() error {
	table("Go benchmarks. `Frame` is a 160x48 frame of a 100,000-stack profile, and `Frame/Load` the queries that run beside it. "+
		"`Hour` opens an hour of 16 busy threads and 5,000 launches a second, and makes the first screen's queries.", "Benchmark", "Time")
	for _, b := range []struct{ pkg, name string }{{"./ui", "Frame"}, {"./recorder/query", "Hour"}} {
		text, err := output(tied(exec.Command("go", "test", b.pkg, "-run=^$", "-bench=^Benchmark"+b.name+"$", fmt.Sprint("-benchtime=", c.scaled(time.Second)))))
		if err != nil {
			return err
		}
		lines := benchmarkLine.FindAllStringSubmatch(text, -1)
		if lines == nil {
			return fmt.Errorf("%s has no Benchmark%s: %s", b.pkg, b.name, strings.TrimSpace(text))
		}
		for _, line := range lines {
			ns, err := strconv.ParseFloat(line[2], 64)
			if err != nil {
				return err
			}
			fmt.Printf("| `%s` | %.1f ms |\n", line[1], ns/1e6)
		}
	}
	return nil
}
