//go:build unix

package collect

import (
	"maps"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/recorder"
)

// reportJIT says how generated code is named. A job that has none has no such status, and the last word on processes
// that have ended stands.
func (c *Collector) reportJIT() {
	if c.Probe != "cpu" {
		return
	}
	details := map[string]bool{}
	status, failed := recorder.ProbeStatus{Name: "jit", State: recorder.ProbeOK}, 0
	for _, p := range c.processes {
		if p.Stacks == nil {
			continue
		}
		detail, err := p.Stacks.JITStatus()
		if detail != "" {
			details[detail] = true
		}
		if err != nil && (failed == 0 || p.PID < failed) {
			status.State, failed = recorder.ProbeDegraded, p.PID
			status.Cause, status.Remedy = fault.Split(err)
		}
	}
	if status.Detail = strings.Join(slices.Sorted(maps.Keys(details)), "; "); status.Detail != "" {
		c.report(status)
	}
}
