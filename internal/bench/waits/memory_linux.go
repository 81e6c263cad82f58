package main

import (
	"errors"
	"fmt"
	"os/exec"
	"time"

	"xtop/internal/bench/measure"
)

// allocationCost prints what the memory probe adds to a malloc and its free, in a program that does nothing else.
func (c *comparison) allocationCost() error {
	program, err := c.compile("allocations")
	if err != nil {
		return err
	}
	s, err := answering(exec.Command(program))
	if err != nil {
		return err
	}
	defer s.stop()
	var alone, added []float64
	for range c.rounds {
		without, err := s.cost(100 * time.Millisecond)
		if err != nil {
			return err
		}
		// A budget of 99% keeps the hooks in, at the most samples that any budget allows.
		r, err := c.record(s.pid, "--probes=memory", "--budget=99")
		if err != nil {
			return err
		}
		with, err := s.cost(100 * time.Millisecond)
		if _, stopErr := r.Stop(); err != nil || stopErr != nil {
			return errors.Join(err, stopErr)
		}
		alone, added = append(alone, without.direct), append(added, with.direct-without.direct)
	}
	more := measure.Mean(added)
	fmt.Printf("A malloc and its free take %.0f ns. The hooks add %.0f ns ±%.0f.\n", measure.Median(alone), more.Value, more.Margin)
	return nil
}
