package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder/query"
)

const (
	// window covers one whole cycle of the probes that work in windows, and settle is for them to find their pace.
	window = time.Second
	settle = 500 * time.Millisecond
)

// turns are a target's costs in windows with xtop, and in two kinds without that were taken in turns with them.
type turns struct {
	with, without, control []float64
	modes                  string // how the probes ended up in the last window
	own                    []float64
}

func (c *comparison) takeTurns(s *subject, window, settle time.Duration, flags []string) (t turns, err error) {
	for range c.steady {
		spinner, err := measure.Launch(exec.Command("sh", "-c", "while :; do :; done"))
		if err != nil {
			return t, err
		}
		defer spinner.Kill()
	}
	arms := []*[]float64{&t.with, &t.without, &t.control}
	for range c.rounds {
		for _, arm := range rand.Perm(len(arms)) {
			var cost float64
			if arm == 0 {
				cost, err = c.costUnderXtop(s, &t, window, settle, flags)
			} else {
				cost, err = s.cost(window)
			}
			if err != nil {
				return t, err
			}
			*arms[arm] = append(*arms[arm], cost)
		}
	}
	return t, nil
}

func (c *comparison) costUnderXtop(s *subject, t *turns, window, settle time.Duration, flags []string) (float64, error) {
	r, err := c.record(s.pid, flags...)
	if err != nil {
		return 0, err
	}
	time.Sleep(settle)
	before := cpuTime(r.Process.Pid)
	cost, err := s.cost(window)
	t.own = append(t.own, float64(cpuTime(r.Process.Pid)-before)/float64(window))
	if _, stopErr := r.Stop(); err != nil || stopErr != nil {
		return 0, errors.Join(err, stopErr)
	}
	recorded, err := query.Open(r.File)
	if err != nil {
		return 0, err
	}
	t.modes = ""
	for _, p := range recorded.Overview().Probes {
		if p.Detail != "" {
			t.modes += fmt.Sprintf("%s: %s. ", p.Name, p.Detail)
		}
	}
	return cost, recorded.Close()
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

// loss prints how much longer a unit of a target's work takes under xtop's default probes.
func (c *comparison) loss(name string, start func() (*subject, error)) error {
	s, err := start()
	if err != nil {
		return err
	}
	defer s.stop()
	time.Sleep(settle)
	t, err := c.takeTurns(s, window, settle, c.flags)
	if err != nil {
		return err
	}
	fmt.Printf("| %s | %.0f a second | %d rounds | control %s | with xtop %s | xtop itself %.1f%% of a core | %s|\n",
		name, 1e9/measure.Mean(t.without).Value, c.rounds, measure.Added(t.control, t.without).Percent(),
		measure.Added(t.with, t.without).Percent(), 100*measure.Median(t.own), t.modes)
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
	turn := measure.Mean(t.without).Value
	added, control := measure.Added(t.with, t.without).Scale(turn), measure.Added(t.control, t.without).Scale(turn)
	fmt.Printf("A wake-up and a switch take %.0f ns. Tracing adds %.0f ns ±%.0f (control: %.0f ±%.0f). %s\n",
		turn, added.Value, added.Margin, control.Value, control.Margin, t.modes)
	return nil
}
