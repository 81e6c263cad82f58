//go:build unix

package collect

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// Reasons for losses that several sources share.
const (
	LostBufferFull = "the sample buffer was full"
	LostUnseen     = "threads or processes ran too briefly to be sampled"
)

// Status reports the state of the probe, if it has changed.
func (c *Collector) Status(state recorder.ProbeState, detail, cause, remedy string) {
	c.report(recorder.ProbeStatus{Name: c.Probe, State: state, Detail: detail, Cause: cause, Remedy: remedy})
}

func (c *Collector) report(status recorder.ProbeStatus) {
	if c.statuses[status.Name] != status {
		c.statuses[status.Name] = status
		status.Time = recorder.Now()
		c.Sink.Emit(&status)
	}
}

// Unavailable reports that there are no Python frames because no source works.
func (c *Collector) Unavailable(err error) {
	if c.NoPython {
		c.reportPython()
		return
	}
	_, remedy := fault.Split(err)
	c.report(recorder.ProbeStatus{
		Name: "python", State: recorder.ProbeUnavailable, Cause: "Python frames come with CPU samples", Remedy: remedy,
	})
}

func (c *Collector) reportPython() {
	if c.Probe != "cpu" {
		return
	}
	status := recorder.ProbeStatus{Name: "python", State: recorder.ProbeOK}
	if c.NoPython {
		status.State = recorder.ProbeOff
		c.report(status)
		return
	}
	versions := map[string]bool{}
	var failure error
	failed := 0
	for _, p := range c.processes {
		if p.Stacks == nil || p.samples == 0 {
			continue
		}
		version, err := p.Stacks.PythonStatus()
		if version != "" {
			err = p.memoryRefusal()
		}
		if err == nil && version != "" {
			versions[version] = true
		} else if err != nil && (failure == nil || p.PID < failed) {
			failure, failed = err, p.PID
		}
	}
	status.Detail = strings.Join(slices.Sorted(maps.Keys(versions)), ", ")
	switch {
	case failure != nil:
		status.State = recorder.ProbeUnavailable
		if len(versions) > 0 {
			status.State = recorder.ProbeDegraded
		}
		status.Cause, status.Remedy = fault.Split(failure)
	case len(versions) > 0:
	case c.statuses["python"].Name != "":
		return // the last word on interpreters that have ended stands
	default:
		status.State, status.Cause = recorder.ProbeWaiting, "no Python process has been sampled"
	}
	c.report(status)
}

// memoryRefusal says why p's memory may not be read. Perf events need fewer rights than that: Yama allows them.
func (p *Process) memoryRefusal() error {
	if p.Target == nil {
		return nil
	}
	if _, err := p.Target.ReadMemory(make([]byte, 1), 0); !errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err := p.Target.CanStop(); errors.Is(err, fs.ErrPermission) {
		return err
	}
	return fault.New(TrySudo(p.Target), "the memory of pid %d cannot be read: %w", p.PID, fs.ErrPermission)
}

// TrySudo is the remedy for a refusal. p may be nil.
func TrySudo(p *target.Process) string {
	switch {
	case os.Geteuid() == 0:
		return "In a container, add the capabilities BPF, PERFMON and SYS_PTRACE"
	case p == nil:
		return "Run xtop with sudo"
	}
	return fmt.Sprintf("Try: sudo xtop attach %d", p.PID)
}
