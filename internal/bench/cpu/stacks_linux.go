package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

// A result is what a recording holds.
type result struct {
	*recording
	profile
	source   string // xtop's
	complete string // the share of stacks that xtop itself takes to be whole
	lost     string
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return string(text), nil
}

// read asks the tool that made a recording for its stacks.
func (c *comparison) read(r *recording) (result, error) {
	found := result{recording: r}
	var text string
	var err error
	switch r.tool {
	case xtop:
		if text, err = output(c.xtop.Command("export", r.file, "--format", "folded")); err == nil {
			err = c.summarise(&found)
		}
	case perf:
		text, err = output(exec.Command("perf", "script", "--force", "--no-inline", "-F", "tid,ip,sym", "-i", r.file))
		found.profile = parsePerfScript(text)
	case pySpy:
		var content []byte
		content, err = os.ReadFile(r.file)
		text = string(content)
	}
	if err == nil && found.profile == nil {
		found.profile, err = parseFolded(text)
	}
	if err == nil && found.samples() == 0 {
		err = fmt.Errorf("%s took no samples: %s", r.name, &r.stderr)
	}
	return found, err
}

func (c *comparison) summarise(r *result) error {
	var summary struct {
		Samples, Lost int
		Complete      int `json:"complete_stacks"`
		Probes        []struct{ Name, Detail string }
	}
	err := c.xtop.Report(&summary, r.file, "summary")
	r.complete, r.lost = percent(summary.Complete, summary.Samples), fmt.Sprint(summary.Lost)
	for _, probe := range summary.Probes {
		if probe.Name == "cpu" {
			_, r.source, _ = strings.Cut(probe.Detail, ", ") // after the rate
			r.source, _, _ = strings.Cut(r.source, ",")
		}
	}
	return err
}

// label names the profiler, with the source that xtop chose.
func (r result) label() string {
	if r.source == "" {
		return r.name
	}
	return r.name + " (" + r.source + ")"
}

// results is record, and reads the recordings.
func (c *comparison) results(pid int, profilers []profiler, during func([]*recording) error) ([]result, error) {
	recordings, err := c.record(pid, profilers, during)
	if err != nil {
		return nil, err
	}
	all := make([]result, len(recordings))
	for i, r := range recordings {
		if all[i], err = c.read(r); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (c *comparison) toyStacks() error {
	table("Stacks of a program whose time splits 60/30/10, at 999 Hz. xtop and both modes of perf record it at once, and the better mode is shown. "+
		"The root frame is `root_loop`, or `mstart` or `mcall` in Go's scheduler; for perf on Python it is `Py_BytesMain`.",
		"Program", "Profiler", "Samples", "With the root frame", "Marked complete", "Split", "Largest error, points")
	var failures []error
	for _, t := range splitToys {
		failures = append(failures, c.withToy(t, func(p *measure.Program) error { return c.oneToysStacks(t, p.PID) }))
	}
	return errors.Join(failures...)
}

func (c *comparison) oneToysStacks(t toy, pid int) error {
	// A share needs 5,000 samples, and the profilers take a moment to start.
	enough := func([]*recording) error { return awaitWork(pid, 500*time.Millisecond+c.scaled(5200*time.Millisecond)) }
	all, err := c.results(pid, present(t.name, at(fastHz, xtopAsRoot, xtopAsOwner, perfDwarf, perfFP)), enough)
	if err == nil && t.isPython() {
		// It stops the program for each sample, so it runs alone.
		var alone []result
		alone, err = c.results(pid, present(t.name, at(fastHz, pySpyRaw)), func([]*recording) error {
			time.Sleep(500*time.Millisecond + c.scaled(5200*time.Millisecond))
			return nil
		})
		all = append(all, alone...)
	}
	rooted := func(r result) int {
		if r.tool == perf && t.isPython() {
			return r.under(function("Py_BytesMain"))
		}
		return r.under(function(`root_loop|runtime\.mstart|runtime\.mcall`))
	}
	score := func(r result) float64 {
		_, worst := r.split()
		return 100*float64(rooted(r))/float64(r.samples()) - worst
	}
	if i := slices.IndexFunc(all, func(r result) bool { return r.tool == perf }); i >= 0 {
		if score(all[i]) >= score(all[i+1]) {
			i++
		}
		all = slices.Delete(all, i, i+1)
	}
	for _, r := range all {
		split, worst := r.split()
		fmt.Printf("| %s | %s | %d | %s | %s | %s | %.1f |\n", t.name, r.label(), r.samples(), percent(rooted(r), r.samples()), r.complete, split, worst)
	}
	return err
}

func (c *comparison) redisMinute() error {
	return c.withRedis(func(pid int) error {
		length := c.scaled(time.Minute)
		table(fmt.Sprintf("Redis under `redis-benchmark` for %v, recorded by all at once. The root frame is `main`, or `start_thread` in other threads. "+
			"The owner gets no samples of time in the kernel where `perf_event_paranoid` is 2.", length),
			"Rate", "Profiler", "Samples", "Lost", "With the root frame", "Marked complete", "File", "Bytes a sample", "Own CPU, start and end included", "Peak memory")
		var profilers []profiler
		for _, hz := range []int{defaultHz, fastHz} {
			profilers = append(profilers, present(fmt.Sprint(hz, " Hz"), at(hz, xtopAsRoot, xtopAsOwner, perfZipped))...)
		}
		all, err := c.results(pid, profilers, func([]*recording) error {
			time.Sleep(length)
			return nil
		})
		for _, r := range all {
			file, err := os.Stat(r.file)
			if err != nil {
				return err
			}
			fmt.Printf("| %d Hz | %s | %d | %s | %s | %s | %.0f kB | %.1f | %.2f s | %s |\n", r.hz, r.label(), r.samples(), r.lost,
				percent(r.under(function("main|start_thread")), r.samples()), r.complete, float64(file.Size())/1e3,
				float64(file.Size())/float64(r.samples()), r.usage.CPU.Seconds(), megabytes(r.usage.PeakRSS))
		}
		return err
	})
}
