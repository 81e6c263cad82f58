package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"xtop/internal/bench/measure"
	"xtop/internal/testenv"
)

type tool string

const (
	xtop  tool = "xtop"
	perf  tool = "perf"
	pySpy tool = "py-spy"
)

// A profiler is one way to record a process.
type profiler struct {
	name      string
	tool      tool
	owner     bool // it runs as the target's owner, and otherwise as whoever runs the comparison
	sandboxed bool // perf events and eBPF are denied to it
	hz        int
	flags     []string
}

var (
	xtopAsRoot  = profiler{name: "xtop as root", tool: xtop}
	xtopAsOwner = profiler{name: "xtop as owner", tool: xtop, owner: true}
	perfDwarf   = profiler{name: "perf dwarf", tool: perf, flags: []string{"--call-graph", "dwarf"}}
	perfFP      = profiler{name: "perf fp", tool: perf, flags: []string{"--call-graph", "fp"}}
	perfZipped  = profiler{name: "perf -z dwarf", tool: perf, flags: []string{"-z", "--call-graph", "dwarf"}}
	pySpyRaw    = profiler{name: "py-spy", tool: pySpy}
)

func at(hz int, profilers ...profiler) []profiler {
	for i := range profilers {
		profilers[i].hz = hz
	}
	return profilers
}

// absent says why the profiler cannot run here.
func (p profiler) absent() error {
	if p.tool != xtop {
		return needs(string(p.tool))
	}
	if !p.owner && os.Geteuid() != 0 {
		return fmt.Errorf("%w root", errAbsent)
	}
	return nil
}

// present returns the profilers that can run here, and prints a row for each of the others.
func present(target string, profilers []profiler) (found []profiler) {
	for _, p := range profilers {
		if err := p.absent(); err != nil {
			fmt.Printf("| %s | %s | %v |\n", target, p.name, err)
		} else {
			found = append(found, p)
		}
	}
	return found
}

func (c *comparison) command(p profiler, args ...string) *exec.Cmd {
	program := string(p.tool)
	if p.tool == xtop {
		program = string(c.xtop)
	}
	if p.owner {
		return c.asOwner(exec.Command(program, args...))
	}
	return tied(exec.Command(program, args...))
}

// A recording is a profiler at work, and then what it left.
type recording struct {
	profiler
	cmd     *exec.Cmd
	file    string
	started time.Time
	stderr  bytes.Buffer
	usage   measure.Usage
}

func (c *comparison) startRecording(p profiler, pid int) (*recording, error) {
	r := &recording{profiler: p, file: filepath.Join(c.out, c.fileName(p.name)), started: time.Now()}
	hz, target := strconv.Itoa(p.hz), strconv.Itoa(pid)
	args := map[tool][]string{
		xtop:  {"--probes", "cpu,python", "-F", hz, target},
		perf:  {"-F", hz, "-p", target, "--no-bpf-event", "--no-buildid-cache"},
		pySpy: {"-r", hz, "-p", target, "-f", "raw"},
	}[p.tool]
	r.cmd = c.command(p, append(append([]string{"record", "-o", r.file}, args...), p.flags...)...)
	r.cmd.Stderr = &r.stderr
	if p.sandboxed {
		return r, testenv.StartSandboxed(r.cmd)
	}
	return r, r.cmd.Start()
}

// stop ends the recording as Ctrl-C does.
func (r *recording) stop() error {
	pid := r.cmd.Process.Pid
	// The peak in rusage would be no less than this program's own, which a child inherits at exec.
	peak := memory(pid, "VmHWM")
	_ = r.cmd.Process.Signal(os.Interrupt)
	for now := peak; now > 0; now = memory(pid, "VmHWM") {
		peak = max(peak, now)
		time.Sleep(2 * time.Millisecond)
	}
	err := r.cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && r.tool == perf && !exit.Exited() {
		err = nil // perf raises the signal again once its file is complete
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %s", r.name, err, &r.stderr)
	}
	r.usage = measure.UsageOf(r.cmd, r.started)
	r.usage.PeakRSS = peak
	return nil
}

// record has the profilers record pid, all at once, while during runs.
func (c *comparison) record(pid int, profilers []profiler, during func([]*recording) error) (all []*recording, err error) {
	for _, p := range profilers {
		var r *recording
		if r, err = c.startRecording(p, pid); err != nil {
			break
		}
		all = append(all, r)
	}
	if err == nil && len(all) > 0 {
		err = during(all)
	}
	for _, r := range all {
		err = errors.Join(err, r.stop())
	}
	return all, err
}

// memory returns a size from a process's status, or 0 once the process has ended.
func memory(pid int, field string) (size int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("\n"+field+":"))
	_, _ = fmt.Sscan(string(rest), &size)
	return size << 10
}

// awaitWork waits until a process has used that much more CPU time.
func awaitWork(pid int, work time.Duration) error {
	start, err := measure.CPUTime(pid)
	for now := start; err == nil && now-start < work; now, err = measure.CPUTime(pid) {
		if memory(pid, "VmRSS") == 0 {
			return fmt.Errorf("pid %d ended", pid)
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}
