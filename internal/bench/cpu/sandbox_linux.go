package main

import (
	"errors"
	"fmt"
	"time"

	"xtop/internal/bench/measure"
)

// sandbox measures the source that is left when perf events and eBPF are denied, and that macOS and FreeBSD use.
func (c *comparison) sandbox() error {
	sandboxed := profiler{name: "xtop, sandboxed", tool: xtop, owner: true, sandboxed: true}
	table("Stacks of a program whose time splits 60/30/10, with perf events and eBPF denied by seccomp. xtop is asked for 999 Hz, and keeps to its budget of 3%.",
		"Program", "Profiler", "Samples", "With the root frame", "Split", "Largest error, points")
	var failures []error
	for _, t := range []toy{cToy, deepPythonToy} {
		failures = append(failures, c.withToy(t, func(p *measure.Program) error {
			all, err := c.results(p.PID, at(fastHz, sandboxed), func([]*recording) error { return awaitWork(p.PID, c.scaled(10*time.Second)) })
			for _, r := range all {
				split, worst := r.split()
				fmt.Printf("| %s | %s | %d | %s | %s | %.1f |\n", t.name, r.label(), r.samples(), percent(r.under(function("root_loop")), r.samples()), split, worst)
			}
			return err
		}))
	}
	return errors.Join(append(failures, c.lossUnder(profiler{}, profiler{}, sandboxed))...)
}
