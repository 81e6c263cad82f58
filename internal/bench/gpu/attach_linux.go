package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"xtop/internal/bench/measure"
)

// firstLook times the first attachment to a running training job, and a dump of it.
func (c *comparison) firstLook() error {
	if err := c.traced.Send("forever train"); err != nil {
		return err
	}
	pin := unpin(c.traced.PID)
	graph, graphErr := c.xtop.FirstGraph(c.traced.PID, regexp.MustCompile(`train_step|evaluate_function`))
	dump, dumpErr := measure.Timed(c.xtop.Command("dump", strconv.Itoa(c.traced.PID)))
	own, memory, loadErr := c.steadyUse()
	_, err := c.traced.Ask("rest")
	_, lineErr := c.traced.Line()
	fmt.Printf("\nOn the training job: first flame graph after %.2f s; dump in %.2f s; record takes %.1f%% of a core for each busy core, and %d MB\n",
		graph.Seconds(), dump.Seconds(), 100*own, memory/1e6)
	return errors.Join(graphErr, dumpErr, loadErr, err, lineErr, pin())
}

// steadyUse returns the CPU time that record takes once it has settled, as a share of the job's, and its peak memory.
func (c *comparison) steadyUse() (share float64, memory int64, err error) {
	recorder, err := c.xtop.Record(c.path("steady"), c.traced.PID)
	if err != nil {
		return 0, 0, err
	}
	var own, theirs [2]time.Duration
	for i := range own {
		time.Sleep(5 * time.Second)
		var ownErr, theirErr error
		own[i], ownErr = measure.CPUTime(recorder.Process.Pid)
		theirs[i], theirErr = measure.CPUTime(c.traced.PID)
		err = errors.Join(err, ownErr, theirErr)
	}
	usage, stopErr := recorder.Stop()
	return float64(own[1]-own[0]) / float64(theirs[1]-theirs[0]), usage.PeakRSS, errors.Join(err, stopErr)
}

func (c *comparison) sameLosses() error {
	const steps = 10
	c.profiled.Kill() // for its GPU memory
	var without, with []string
	err := errors.Join(c.plain.ask(nil, "rest"), c.traced.ask(nil, "rest"), c.plain.ask(&without, "losses %d", steps), c.plain.ask(nil, "rest"))
	if err != nil {
		return err
	}
	if _, err := c.recording("losses", func() error { return c.traced.ask(&with, "losses %d", steps) }, "--gpu-detail", "full"); err != nil {
		return err
	}
	fmt.Printf("\nDeterministic losses of %d steps identical with and without xtop: %v (last %s)\n", steps, slices.Equal(with, without), with[steps-1])
	return nil
}

// afterDetach measures what stays of CUPTI, on a loop of empty kernels against a twin that xtop never touches.
func (c *comparison) afterDetach() error {
	c.endJobs()
	program := filepath.Join(c.dir, "commands")
	build := exec.Command("nvcc", "-O2", "-cudart=none", "-o", program, "testdata/gpu/commands.c", "-lcuda")
	if text, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("nvcc: %w: %s", err, text)
	}
	for _, j := range []*job{&c.plain, &c.traced} {
		var err error
		if j.Program, err = measure.Start(exec.Command(program)); err != nil {
			return err
		}
		if err := pinToLastCore(j.PID); err != nil {
			return err
		}
	}
	fmt.Print("\nA loop of empty kernels\n\n| | A launch | Its twin's | A call that replays 200 nodes | Its twin's |\n|---|---|---|---|---|\n")
	launch := func() error { return c.traced.ask(nil, "launch 1000 0") }
	if err := c.rates("before attach"); err != nil {
		return err
	}
	_, err := c.recording("counted", func() error { return c.rates("with counts only") }, "--gpu-detail", "counts")
	if err := errors.Join(err, c.rates("after that")); err != nil {
		return err
	}
	pin := unpin(c.traced.PID)
	_, err = c.recording("detach", launch, "--gpu-detail", "full")
	if err := errors.Join(err, pin(), c.rates("after detach")); err != nil {
		return err
	}
	recorder, err := c.xtop.Record(c.path("killed"), c.traced.PID, "--gpu-detail", "full")
	if err != nil {
		return err
	}
	if err := errors.Join(recorder.AwaitProbe("cuda"), c.rates("with full detail"), recorder.Process.Kill()); err != nil {
		return err
	}
	_ = recorder.Wait()
	time.Sleep(2 * time.Second)
	return c.rates("2 s after kill -9")
}

func (c *comparison) rates(when string) error {
	var launches, replays [2][]float64
	for range 3 {
		for i, j := range []job{c.traced, c.plain} {
			answer, err := j.Ask("rate")
			var launch, replay float64
			if _, scanErr := fmt.Sscan(answer, &launch, &replay); err != nil || scanErr != nil {
				return fmt.Errorf("rate: %q: %w", answer, errors.Join(err, scanErr))
			}
			launches[i], replays[i] = append(launches[i], launch/1e3), append(replays[i], replay/1e3)
		}
	}
	fmt.Printf("| %s | %.2f µs | %.2f µs | %.1f µs | %.1f µs |\n", when,
		measure.Median(launches[0]), measure.Median(launches[1]), measure.Median(replays[0]), measure.Median(replays[1]))
	return nil
}
