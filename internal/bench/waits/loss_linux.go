package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder/query"
)

const (
	// window covers one whole cycle of the probes that work in windows, and settle is for them to find their pace.
	window = time.Second
	settle = 500 * time.Millisecond
)

// costs are those of a unit of work in several windows: in nanoseconds, and over the twin's.
type costs struct{ direct, relative []float64 }

// turns are a target's costs in windows with xtop, and in two kinds without that were taken in turns with them.
type turns struct {
	with, without, control costs
	modes                  string // how the probes ended up in the last window
	own                    []float64
}

func (c *comparison) takeTurns(s *subject, window, settle time.Duration, flags []string) (t turns, err error) {
	arms := []*costs{&t.with, &t.without, &t.control}
	for range c.rounds {
		for _, arm := range rand.Perm(len(arms)) {
			var measured cost
			if arm == 0 {
				measured, err = c.costUnderXtop(s, &t, window, settle, flags)
			} else {
				measured, err = s.cost(window)
			}
			if err != nil {
				return t, err
			}
			arms[arm].direct, arms[arm].relative = append(arms[arm].direct, measured.direct), append(arms[arm].relative, measured.relative)
		}
	}
	return t, nil
}

func (c *comparison) costUnderXtop(s *subject, t *turns, window, settle time.Duration, flags []string) (cost, error) {
	r, err := c.record(s.pid, flags...)
	if err != nil {
		return cost{}, err
	}
	time.Sleep(settle)
	before := cpuTime(r.Process.Pid)
	measured, err := s.cost(window)
	t.own = append(t.own, float64(cpuTime(r.Process.Pid)-before)/float64(window))
	if _, stopErr := r.Stop(); err != nil || stopErr != nil {
		return cost{}, errors.Join(err, stopErr)
	}
	recorded, err := query.Open(r.File)
	if err != nil {
		return cost{}, err
	}
	t.modes = ""
	for _, p := range recorded.Overview().Probes {
		if p.Detail != "" {
			t.modes += fmt.Sprintf("%s: %s. ", p.Name, p.Detail)
		}
	}
	return measured, recorded.Close()
}

func cpuTime(pid int) (total time.Duration) {
	dir := fmt.Sprintf("/proc/%d/task/", pid)
	threads, _ := os.ReadDir(dir)
	for _, thread := range threads {
		var ran time.Duration
		text, _ := os.ReadFile(dir + thread.Name() + "/schedstat")
		_, _ = fmt.Sscan(string(text), &ran) // a thread that has ended adds nothing
		total += ran
	}
	return total
}

// loss prints how much longer a unit of a target's work takes under xtop's default probes. The machine's speed drifts by
// more than that, so the target is measured against a twin that runs at the same time on the same cores. What the probes
// cost every process of the machine cancels too, and shows only in the direct figure.
func (c *comparison) loss(name string, start func() (*subject, error)) error {
	s, err := start()
	if err != nil {
		return err
	}
	defer s.stop()
	if s.twin, err = start(); err != nil {
		return err
	}
	defer s.twin.stop()
	time.Sleep(settle)
	t, err := c.takeTurns(s, window, settle, c.flags)
	if err != nil {
		return err
	}
	fmt.Printf("| %s | %.0f a second | %d rounds | against the twin %s, control %s | direct %s, control %s | xtop itself %.1f%% of a core | %s|\n",
		name, 1e9/measure.Mean(t.without.direct).Value, c.rounds,
		measure.Added(t.with.relative, t.without.relative).Percent(), measure.Added(t.control.relative, t.without.relative).Percent(),
		measure.Added(t.with.direct, t.without.direct).Percent(), measure.Added(t.control.direct, t.without.direct).Percent(),
		100*measure.Median(t.own), t.modes)
	return nil
}

// switchCost prints what following every switch adds to one, in a program that does nothing else.
func (c *comparison) switchCost() error {
	s, err := c.pair(0)
	if err != nil {
		return err
	}
	defer s.stop()
	t, err := c.takeTurns(s, 200*time.Millisecond, 0, []string{"--probes", "offcpu,sched", "--budget", "99", "-F", "1"})
	if err != nil {
		return err
	}
	turn := measure.Mean(t.without.direct).Value
	added, control := measure.Added(t.with.direct, t.without.direct).Scale(turn), measure.Added(t.control.direct, t.without.direct).Scale(turn)
	fmt.Printf("A wake-up and a switch take %.0f ns. Tracing adds %.0f ns ±%.0f (control: %.0f ±%.0f). %s\n",
		turn, added.Value, added.Margin, control.Value, control.Margin, t.modes)
	return nil
}
