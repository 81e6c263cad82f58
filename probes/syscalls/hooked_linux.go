package syscalls

import (
	"cmp"
	"context"
	_ "embed" // for the programs
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"time"

	"xtop/engine"
	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/hooked"
	"xtop/probes/internal/latency"
	"xtop/recorder"
)

//go:embed hooked.bpf.o
var hookedObject []byte

const (
	// What a call costs its thread, measured on x86-64: to pass the hooks, and on top of that to be timed.
	passCost = 80 * time.Nanosecond
	timeCost = 120 * time.Nanosecond

	pollInterval   = 50 * time.Millisecond
	hookedInterval = 500 * time.Millisecond
	leastShare     = 0.002
	stacksAtFirst  = 64
)

// settings is control in hooked.bpf.c.
type settings struct {
	Dropped              int64
	Share, Table, Filled uint32
	Stacks               int32
}

// A hooker times a job's system calls from inside it. Taking hooks out stops the target, so above the budget they stay
// in and time a random share of the calls.
type hooker struct {
	*collect.Collector
	reason   error // why the kernel's probe is not in use
	instance *engine.Instance
	link     *engine.Link
	members  hooked.Members
	sampler  hooked.Sampler
	files    descriptors
	summary  latency.Summary
	pacer    *latency.Pacer
	load     latency.Load

	table      uint32
	share      float64
	shownShare float64
	passing    float64 // the share of the job's time that calls spend in passing the hooks
	from       recorder.Time
	missed     int64
}

func runHooked(ctx context.Context, config Config, reason error) (err error) {
	if !config.MayHook {
		cause, remedy := fault.Split(reason)
		return fault.New(remedy+", or name syscalls in --probes to hook the calls inside the target", "%s", cause)
	}
	object, err := engine.LoadObject(hookedObject)
	if err != nil {
		return err
	}
	job, err := hooked.Attach(config.Job)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.Close()) }()
	h := &hooker{
		Collector: collect.New(collect.Config{Probe: "syscalls", Job: config.Job, Stacks: config.Stacks, Sink: config.Sink, Budget: config.Budget}),
		reason:    reason, members: hooked.Members{Job: config.Job}, pacer: latency.NewPacer(config.Budget, config.Held),
		summary: latency.Summary{Describe: describe, Sink: config.Sink},
	}
	if h.instance, err = job.Arena().Instantiate(object, nil); err != nil {
		return err
	}
	defer h.instance.Close()
	h.sampler = hooked.Sampler{Collector: h.Collector, Members: &h.members, Instance: h.instance}
	h.files = descriptors{instance: h.instance, members: &h.members}
	if err := h.hook(job); err != nil {
		return err
	}
	config.Started()
	return h.run(ctx)
}

func (h *hooker) hook(job *engine.Job) (err error) {
	enter, enterErr := h.instance.Program("on_enter")
	exit, exitErr := h.instance.Program("on_exit")
	if err := cmp.Or(enterErr, exitErr); err != nil {
		return err
	}
	if err := h.instance.Map(".data.traits").Update(hooked.Encode(uint32(0)), hooked.Encode(traits())); err != nil {
		return err
	}
	h.sampler.Prepare()
	h.steer(stacksAtFirst)
	h.link, err = job.Hook(
		engine.Hook{Program: enter, Site: engine.Site{Kind: engine.SyscallEnter}},
		engine.Hook{Program: exit, Site: engine.Site{Kind: engine.SyscallExit}})
	if err == nil {
		h.from = recorder.Now()
		h.load.Read(h.Job, h.from)
		h.report()
	}
	return err
}

func (h *hooker) run(ctx context.Context) error {
	for ticks := time.Tick(pollInterval); ctx.Err() == nil; {
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		if h.SweepDue() || slices.ContainsFunc(h.Job.Processes(), func(p *target.Process) bool { return h.Known(p.PID) == nil }) {
			h.sampler.Prepare()
		}
		if h.readCases(); recorder.Now().Sub(h.from) >= hookedInterval {
			h.endInterval()
		}
		if h.SweepDue() {
			h.Sweep()
		}
	}
	h.report()
	err := h.link.Close()
	h.readCases()
	h.endInterval()
	h.Finish()
	return err
}

func (h *hooker) readCases() {
	h.sampler.Read(func(s *hooked.Sample) {
		key := decode[latency.Key](hooked.Encode(s.Note))
		s.Stack.Frames = slices.Clone(s.Stack.Frames)
		h.summary.AddCase(key, h.files.name(key), recorder.SlowCall{
			Time: s.Time, PID: s.PID, TID: s.TID, Duration: time.Duration(s.Note[3]), Stack: s.Stack,
		})
	})
}

// steer has the programs fill the other table, at the share that the pacer allows.
func (h *hooker) steer(stacks int32) {
	control, zero := h.instance.Map(".data.control"), hooked.Encode(uint32(0))
	if values, err := control.Lookup(zero); err == nil {
		h.Lose("the tables in the target were full", decode[settings](values[0]).Dropped)
	}
	h.table, h.share = h.table^1, max(h.pacer.Duty(), leastShare)
	_ = control.Update(zero, hooked.Encode(settings{Share: uint32(h.share * math.MaxUint32), Table: h.table, Stacks: stacks})) // an array takes any value
}

func (h *hooker) endInterval() {
	now, share, cells := recorder.Now(), h.share, h.instance.Map([...]string{"even", "odd"}[h.table])
	elapsed := now.Sub(h.from)
	h.from = now
	h.steer(max(int32(hookedInterval/h.pacer.StackGap()), 4))
	time.Sleep(2 * time.Millisecond) // for the programs that had chosen their table

	var timed int64
	var keys [][]byte
	h.files.begin()
	for raw, values := range cells.All() {
		key, cell := decode[latency.Key](raw), decode[latency.Cell](values[0])
		name := h.files.name(key)
		if key.PID != 0 {
			key.PID = uint32(h.members.PID(int(key.PID)))
		}
		h.summary.Add(key, name, cell)
		timed, keys = timed+cell.Count, append(keys, raw)
	}
	for _, key := range keys {
		_ = cells.Delete(key) // only the target could have done so first
	}
	h.summary.Flush(now, 1/share)

	cores, _ := h.load.Read(h.Job, now)
	h.pacer.SetLoad(cores)
	h.pacer.Observe(elapsed, time.Duration(share*float64(elapsed)), time.Duration(timed)*timeCost)
	h.passing = float64(timed) / share * float64(passCost) / float64(elapsed) / max(cores, 1)
	missed := int64(h.link.Missed())
	h.Lose("the hooks could not run, as inside another hook", max(missed-h.missed, 0))
	h.missed = missed
	h.report()
}

func (h *hooker) report() {
	places := h.link.Places()
	if len(places) == 0 && h.shownShare != 0 {
		return // the job has ended
	}
	reason, remedy := fault.Split(h.reason)
	cause := reason + ", so calls are hooked inside the target"
	if h.shownShare == 0 || latency.Changed(h.shownShare, h.share) {
		h.shownShare = h.share
	}
	if h.shownShare < 1 {
		cause += fmt.Sprintf("; to keep to the budget about %.2g%% are timed, and counts are scaled up", 100*h.shownShare)
	}
	if h.Budget > 0 && h.passing > h.Budget {
		cause += "; they are so many that passing the hooks alone costs more than the budget"
	}
	state := recorder.ProbeDegraded
	if i := slices.IndexFunc(places, func(p engine.Place) bool { return p.Err != nil }); i >= 0 {
		refusal, next := fault.Split(places[i].Err)
		if slices.ContainsFunc(places, func(p engine.Place) bool { return p.Err == nil }) {
			cause += "; some in " + cmp.Or(path.Base(places[i].Path), "a process") + " are missed: " + refusal
		} else {
			state, cause, remedy = recorder.ProbeUnavailable, reason+", and "+refusal, cmp.Or(next, remedy)
		}
	}
	h.Status(state, "hooked", cause, remedy)
}

func decode[T any](data []byte) (v T) {
	_, _ = binary.Decode(data, binary.LittleEndian, &v) // what is too short reads as zero
	return v
}
