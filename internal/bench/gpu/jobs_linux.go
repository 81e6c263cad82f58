package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"golang.org/x/sys/unix"

	"xtop/internal/bench/measure"
)

// A job is a running testdata/gpu/job.py.
type job struct{ *measure.Program }

func (j job) ask(into any, format string, args ...any) error {
	answer, err := j.Ask(fmt.Sprintf(format, args...))
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal([]byte(answer), into)
}

func (c *comparison) jobs() []*job { return []*job{&c.plain, &c.traced, &c.profiled} }

func (c *comparison) startJobs() (err error) {
	commands := 1 // for "ready"
	for _, j := range c.jobs() {
		if j.Program, err = measure.Launch(exec.Command("python3", "testdata/gpu/job.py")); err != nil {
			return err
		}
	}
	for _, w := range workloads {
		for _, line := range []string{"step " + w.name + " 3", "rest"} {
			commands++
			for _, j := range c.jobs() {
				err = errors.Join(err, j.Send(line))
			}
		}
	}
	for _, j := range c.jobs() {
		for i := 0; i < commands && err == nil; i++ {
			_, err = j.Line()
		}
		err = errors.Join(err, pinToLastCore(j.PID))
	}
	return err
}

// pinToLastCore gives the jobs' main threads one core, since the cores of a shared machine differ in speed.
func pinToLastCore(tid int) error {
	var allowed, last unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	for cpu := range 1024 {
		if allowed.IsSet(cpu) {
			last.Zero()
			last.Set(cpu)
		}
	}
	return unix.SchedSetaffinity(tid, &last)
}

// unpin frees a thread while a profiler starts, whose own threads would otherwise inherit its one core.
func unpin(tid int) (pin func() error) {
	var everywhere unix.CPUSet
	err := errors.Join(unix.SchedGetaffinity(0, &everywhere), unix.SchedSetaffinity(tid, &everywhere))
	return func() error { return errors.Join(err, pinToLastCore(tid)) }
}

func (c *comparison) endJobs() {
	for _, j := range c.jobs() {
		if j.Program != nil {
			j.Kill()
		}
	}
}

// warm runs a step that is not measured, which fills the allocator's cache.
func warm(w workload, jobs ...job) (err error) {
	for _, j := range jobs {
		err = errors.Join(err, j.ask(nil, "rest"), j.ask(nil, "step %s", w.name))
	}
	return err
}

// takeTurns has each job run one step in turn, and returns each job's times.
func takeTurns(w workload, turns int, jobs ...job) ([][]float64, error) {
	times := make([][]float64, len(jobs))
	for range turns {
		for i, j := range jobs {
			var ns float64
			if err := j.ask(&ns, "step %s", w.name); err != nil {
				return nil, err
			}
			times[i] = append(times[i], ns)
		}
	}
	return times, nil
}
