package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"xtop/internal/bench/measure"
)

const (
	spinWindow = 400 * time.Millisecond
	settle     = 350 * time.Millisecond // for a profiler to start; one that is late shows in its rate
)

// An arm is one condition under which the target spins, with the shares of each window that it lost.
type arm struct {
	profilers      []profiler // one, or none
	inShort, inAll []float64
	samples        int
}

func (c *comparison) targetLoss() error {
	return c.lossUnder(perfDwarf, pySpyRaw,
		profiler{name: "xtop, eBPF", tool: xtop, flags: []string{"--cpu-source", "ebpf"}},
		profiler{name: "xtop, perf events", tool: xtop, owner: true, flags: []string{"--cpu-source", "perf"}},
		profiler{name: "xtop, stopping threads", tool: xtop, owner: true, flags: []string{"--cpu-source", "stop"}},
	)
}

// lossUnder measures each program under the sources, and under its peer unless that has no name.
func (c *comparison) lossUnder(cPeer, pythonPeer profiler, sources ...profiler) error {
	rounds := max(3, int(8*c.scale))
	table(fmt.Sprintf("What the target loses at 99 Hz. It spins on the clock and adds up the gaps of 1 µs to 1 ms, for %v under each profiler and twice under none, "+
		"in random order, %d times over. The loss is a sample's cost times the rate, with its 95%% interval. Longer gaps are mostly the machine's own.", spinWindow, rounds),
		"Program", "Profiler", "Samples a second", "A sample costs", "Loss", "With longer gaps")
	var failures []error
	for _, spinner := range []struct {
		toy
		peer profiler
	}{
		{toy{name: cToy.name, source: "bench/gaps.c", build: cToy.build}, cPeer},
		{toy{name: deepPythonToy.name, source: "bench/gaps.py", depth: deepPythonToy.depth}, pythonPeer},
	} {
		profilers := slices.DeleteFunc(append(slices.Clone(sources), spinner.peer), func(p profiler) bool { return p.name == "" })
		failures = append(failures, c.withToy(spinner.toy, func(p *measure.Program) error {
			return c.oneLoss(spinner.name, p, present(spinner.name, at(defaultHz, profilers...)), rounds)
		}))
	}
	return errors.Join(failures...)
}

func (c *comparison) oneLoss(name string, spinner *measure.Program, profilers []profiler, rounds int) error {
	arms := make([]arm, 2) // the baseline and the control
	for _, p := range profilers {
		arms = append(arms, arm{profilers: []profiler{p}})
	}
	for range rounds {
		for _, i := range rand.Perm(len(arms)) {
			if err := c.spinUnder(&arms[i], spinner); err != nil {
				return err
			}
		}
	}
	added := func(with, without []float64) measure.Estimate {
		differences := make([]float64, rounds)
		for i := range differences {
			differences[i] = with[i] - without[i]
		}
		return measure.Mean(differences)
	}
	for _, a := range arms[1:] {
		loss, inAll := added(a.inShort, arms[0].inShort), added(a.inAll, arms[0].inAll)
		label, cost := "none (control)", " | "
		if a.profilers != nil {
			rate := float64(a.samples) / (float64(rounds) * spinWindow.Seconds())
			each := loss.Scale(1e6 / rate)
			label, cost = a.profilers[0].name, fmt.Sprintf("%.0f | %.0f µs ±%.0f", rate, each.Value, each.Margin)
		}
		fmt.Printf("| %s | %s | %s | %+.2f%% ±%.2f | %s |\n", name, label, cost, 100*loss.Value, 100*loss.Margin, inAll.Percent())
	}
	return nil
}

// spinUnder adds a window to an arm. The target sleeps outside it, so every sample belongs to the window.
func (c *comparison) spinUnder(a *arm, spinner *measure.Program) error {
	spin := func() error {
		answer, err := spinner.Ask(fmt.Sprint(spinWindow.Nanoseconds()))
		var short, long float64
		if _, scanErr := fmt.Sscan(answer, &short, &long); err != nil || scanErr != nil {
			return fmt.Errorf("gaps: %q: %w", answer, errors.Join(err, scanErr))
		}
		a.inShort, a.inAll = append(a.inShort, short/float64(spinWindow)), append(a.inAll, (short+long)/float64(spinWindow))
		return nil
	}
	if a.profilers == nil {
		return spin()
	}
	all, err := c.results(spinner.PID, a.profilers, func([]*recording) error {
		time.Sleep(settle)
		return spin()
	})
	for _, r := range all {
		a.samples += r.samples()
	}
	return err
}
