//go:build linux || darwin

package meters

import (
	"context"
	"fmt"
	"strings"
	"time"

	"xtop/gpu/meters/internal/protocol"
	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

const probeName = "gpu"

// Rounds between two searches for the job on the GPUs that are not read yet.
const (
	searchEveryAtFirst = 2
	searchEvery        = 5
)

// Config says whose GPUs to read and where the events go.
type Config struct {
	Job  *target.Job
	Sink recorder.Sink

	root string // holds sys and proc; empty but for tests
}

// timing is fixed but for tests.
type timing struct {
	interval      time.Duration
	patience      time.Duration // for an answer
	startPatience time.Duration // for NVML to start
	maxBackOff    time.Duration
}

// Run reads the GPUs that the job uses until ctx ends. It returns an error only if no driver can be had at all;
// when the driver hangs or fails later, it says so in the probe's status and tries again.
func Run(ctx context.Context, c Config) error {
	return run(ctx, c, timing{interval: time.Second, patience: 5 * time.Second, startPatience: 30 * time.Second, maxBackOff: time.Minute})
}

type collector struct {
	Config
	timing
	owners  owners
	watched map[string]*gpu // by UUID; a GPU stays once the job has used it
	status  recorder.ProbeStatus
	rounds  int
	source  string // its name
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *collector) pids() (pids []int) {
	for _, p := range c.Job.Processes() {
		pids = append(pids, p.PID)
	}
	return pids
}

// readDirectly reads a source that needs no helper until ctx ends.
func (c *collector) readDirectly(ctx context.Context, d *direct) {
	c.source, c.owners.ours = d.name(), true
	for err := c.read(ctx, d); ctx.Err() == nil; err = c.read(ctx, d) {
		c.degrade(err)
	}
}

// read reads a source until it fails.
func (c *collector) read(ctx context.Context, h source) error {
	for c.rounds = 0; ; {
		began := time.Now()
		if err := c.round(ctx, h); err != nil {
			return err
		}
		if !sleep(ctx, max(c.interval-time.Since(began), c.interval/4)) {
			return ctx.Err()
		}
	}
}

func (c *collector) round(ctx context.Context, h source) error {
	c.owners.update(c.Job.Processes())
	if c.rounds%searchEvery == 0 || len(c.watched) == 0 && c.rounds%searchEveryAtFirst == 0 {
		if err := c.search(ctx, h); err != nil {
			return err
		}
	}
	c.rounds++
	var request protocol.Request
	for _, d := range h.devices() {
		if c.watched[d.UUID] != nil {
			request.Read = append(request.Read, d.UUID)
		}
	}
	if len(request.Read) == 0 {
		c.report(recorder.ProbeStatus{
			State: recorder.ProbeWaiting, Detail: "no GPU in use",
			Cause: fmt.Sprintf("the job uses none of the %d GPUs", len(h.devices())),
		})
		return nil
	}
	states, err := h.ask(ctx, c.patience, request)
	if err != nil {
		return err
	}
	now := recorder.Now()
	var lost []string
	for _, state := range states {
		g := c.watched[state.UUID]
		g.emit(c.Sink, now, state, &c.owners)
		if state.Lost {
			lost = append(lost, g.label())
		}
	}
	if len(lost) > 0 {
		c.degrade(fault.New("Look for GPU errors with: sudo dmesg", "the driver has lost %s", strings.Join(lost, ", ")))
	} else {
		c.report(recorder.ProbeStatus{State: recorder.ProbeOK, Detail: c.source})
	}
	return nil
}

// search starts watching the GPUs on which the job has appeared. A machine's only GPU is always watched.
func (c *collector) search(ctx context.Context, h source) error {
	var request protocol.Request
	devices := map[string]protocol.Device{}
	for _, d := range h.devices() {
		if c.watched[d.UUID] == nil {
			request.List, devices[d.UUID] = append(request.List, d.UUID), d
		}
	}
	if len(request.List) == 0 {
		return nil
	}
	if len(h.devices()) == 1 {
		c.watch(h.devices()[0])
		return nil
	}
	states, err := h.ask(ctx, c.patience, request)
	var doubtful []protocol.Device
	for _, state := range states {
		ours, strangers := c.classify(state.Processes)
		if ours {
			c.watch(devices[state.UUID])
		} else if strangers {
			doubtful = append(doubtful, devices[state.UUID])
		}
	}
	// In a container the driver may give only the host's pids. Then the job's open devices are the best evidence.
	for _, d := range doubtful {
		if !c.owners.recognised && c.owners.holdsDevice(d.Minor) {
			c.watch(d)
		}
	}
	return err
}

// classify reports whether a GPU's users include the job, and whether some are no process that we can see.
func (c *collector) classify(users []protocol.Process) (ours, strangers bool) {
	for _, p := range users {
		if _, ok := c.owners.find(p.PID); ok {
			return true, false
		}
		strangers = strangers || !isGPUProcess(p.PID)
	}
	return false, strangers
}

func (c *collector) watch(d protocol.Device) {
	c.watched[d.UUID] = &gpu{Device: d}
	c.Sink.Emit(&recorder.GPU{Time: recorder.Now(), UUID: d.UUID, Index: d.Index, Name: d.Name})
}

func (c *collector) degrade(err error) {
	cause, remedy := fault.Split(err)
	c.report(recorder.ProbeStatus{State: recorder.ProbeDegraded, Detail: c.source, Cause: cause, Remedy: remedy})
}

// report emits a status that differs from the last.
func (c *collector) report(status recorder.ProbeStatus) {
	if status != c.status {
		c.status = status
		status.Time, status.Name = recorder.Now(), probeName
		c.Sink.Emit(&status)
	}
}
