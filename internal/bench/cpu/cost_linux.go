package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"

	"xtop/internal/bench/measure"
)

// warmUp is left out of the steady cost: tables and symbols are read in it.
const warmUp = 3 * time.Second

func (c *comparison) ownCost() error {
	table(fmt.Sprintf("What the profiler takes for itself at 99 Hz: its CPU time in the %v after the first %v, over that time and over the target's CPU time. "+
		"py-spy runs alone, the others at once.",
		c.costWindow(), warmUp), "Program", "Profiler", "Of a core", "Of a core for each busy one", "CPU to start and end", "Peak memory")
	var failures []error
	for _, t := range []toy{cToy, pythonToy, deepPythonToy} {
		failures = append(failures, c.withToy(t, func(p *measure.Program) error {
			if t.isPython() {
				return errors.Join(c.costOn(t.name, p.PID, xtopAsRoot, xtopAsOwner), c.costOn(t.name, p.PID, pySpyRaw))
			}
			return c.costOn(t.name, p.PID, xtopAsRoot, xtopAsOwner, perfZipped)
		}))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return c.withRedis(func(pid int) error { return c.costOn("Redis", pid, xtopAsRoot, xtopAsOwner, perfZipped) })
}

func (c *comparison) costWindow() time.Duration { return c.scaled(10 * time.Second) }

func (c *comparison) costOn(name string, pid int, profilers ...profiler) error {
	var readings [2]map[int]time.Duration // CPU time by pid, before and after
	all, err := c.results(pid, present(name, at(defaultHz, profilers...)), func(recordings []*recording) (err error) {
		pids := []int{pid}
		for _, r := range recordings {
			pids = append(pids, r.cmd.Process.Pid)
		}
		for i, wait := range []time.Duration{warmUp, c.costWindow()} {
			time.Sleep(wait)
			readings[i] = map[int]time.Duration{}
			for _, pid := range pids {
				if readings[i][pid], err = measure.CPUTime(pid); err != nil {
					return err
				}
			}
		}
		return nil
	})
	used := func(pid int) float64 { return (readings[1][pid] - readings[0][pid]).Seconds() }
	for _, r := range all {
		steady := used(r.cmd.Process.Pid)
		once := r.usage.CPU.Seconds() - steady*float64(warmUp+c.costWindow())/float64(c.costWindow())
		fmt.Printf("| %s | %s | %.2f%% | %.2f%% | %.2f s | %s |\n", name, r.label(),
			100*steady/c.costWindow().Seconds(), 100*steady/used(pid), max(0, once), megabytes(r.usage.PeakRSS))
	}
	return err
}

// longSession samples fast, so that under a minute stands for a long session.
func (c *comparison) longSession() error {
	const hz, steps = 9999, 5
	step := c.scaled(10 * time.Second)
	p := xtopAsRoot
	if p.absent() != nil {
		p = xtopAsOwner
	}
	return c.withRedis(func(pid int) error {
		screen := c.command(p, "attach", "-F", strconv.Itoa(hz), "--spill-dir", c.out, strconv.Itoa(pid))
		screen.Env = append(os.Environ(), "TERM=xterm-256color", "LANG=C.UTF-8")
		terminal, err := pty.StartWithSize(screen, &pty.Winsize{Cols: 160, Rows: 48})
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(io.Discard, terminal) }()
		defer func() {
			_ = screen.Process.Signal(syscall.SIGTERM)
			_ = screen.Wait()
			terminal.Close()
		}()
		var ends, ofRecord, ofScreen []string
		all, err := c.results(pid, at(hz, p), func(recordings []*recording) error {
			for i := range steps {
				peaks, err := peakMemory(step, recordings[0].cmd.Process.Pid, screen.Process.Pid)
				if err != nil {
					return err
				}
				ends = append(ends, fmt.Sprintf("To %.0f s", float64(i+1)*step.Seconds()))
				ofRecord, ofScreen = append(ofRecord, megabytes(peaks[0])), append(ofScreen, megabytes(peaks[1]))
			}
			return nil
		})
		if err != nil {
			return err
		}
		table(fmt.Sprintf("Largest resident memory in each part of a session on Redis at 9,999 Hz, by %s. `record` took %d samples and lost %s; at 99 Hz a busy core gives that many in %.0f minutes.",
			all[0].label(), all[0].samples(), all[0].lost, float64(all[0].samples())/defaultHz/60), append([]string{"Command"}, ends...)...)
		fmt.Printf("| `record` | %s |\n| `attach` | %s |\n", strings.Join(ofRecord, " | "), strings.Join(ofScreen, " | "))
		return nil
	})
}

// peakMemory watches processes for a while, since one reading would catch the garbage collector's cycle anywhere.
func peakMemory(during time.Duration, pids ...int) ([]int64, error) {
	peaks := make([]int64, len(pids))
	for end := time.Now().Add(during); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for i, pid := range pids {
			size := memory(pid, "VmRSS")
			if size == 0 {
				return nil, fmt.Errorf("pid %d ended", pid)
			}
			peaks[i] = max(peaks[i], size)
		}
	}
	return peaks, nil
}
