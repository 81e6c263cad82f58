package memory

import (
	"cmp"
	"context"
	_ "embed" // for the programs
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"xtop/engine"
	"xtop/internal/beat"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/hooked"
	"xtop/probes/internal/latency"
	"xtop/recorder"
)

//go:embed memory.bpf.o
var object []byte

// Config says what to sample and where the events go.
type Config struct {
	Job    *target.Job
	Stacks *stacks.Resolver
	Sink   recorder.Sink
	// Budget is the share of the job's CPU time that the probe may take: 0.01 is 1%, and 0 sets no limit.
	Budget float64
	// Program is the file that a started command is about to run, if any.
	Program string
	// Started is called once the hooks are in.
	Started func()
	// Blocks, if set, shows the live blocks while the probe runs.
	Blocks *Blocks

	credit time.Duration // 0 is usualCredit
}

const (
	// Stacks are resolved soon after they are taken, while their process lives, and sooner still while it is young.
	pollInterval, youngInterval = 25 * time.Millisecond, 2 * time.Millisecond
	young                       = 250 * time.Millisecond
	paceInterval                = 200 * time.Millisecond
)

type collector struct {
	*collect.Collector
	job      *engine.Job
	instance *engine.Instance
	members  hooked.Members
	sampler  hooked.Sampler
	ledger   *ledger
	pace     pace
	load     latency.Load
	cores    float64

	devices, allocations, frees hookSet
	programs                    programs
	executables                 executables
	standing                    standing

	// The host's allocations have been hooked, or not, since switched. counted was done up to paced.
	switched, paced, refilled recorder.Time
	counted                   work
	scale                     float64
	spare                     [heaps]float64
	early                     []freed // whose blocks had not been heard of at the last poll
	missed, lapses, unsent    int64
	frames                    []recorder.Frame
}

// Check says whether allocations can be hooked on this machine, and in p unless that is nil.
func Check(p *target.Process) (detail string, err error) {
	pid := 0
	if p != nil {
		pid = p.PID
	}
	return "allocations of host and CUDA memory, if --probes names it", engine.Check(pid)
}

// Run samples until ctx ends, and then takes its hooks out.
func Run(ctx context.Context, config Config) (err error) {
	loaded, err := engine.LoadObject(object)
	if err != nil {
		return err
	}
	c := &collector{
		Collector: collect.New(collect.Config{Probe: recorder.MemoryProbe, Job: config.Job, Stacks: config.Stacks, Sink: config.Sink}),
		members:   hooked.Members{Job: config.Job}, ledger: newLedger(config.Sink), executables: executables{},
		pace: pace{budget: config.Budget, credit: cmp.Or(config.credit, usualCredit)}, scale: 1,
	}
	if config.Blocks != nil {
		config.Blocks.ledger.Store(c.ledger)
		defer config.Blocks.ledger.Store(nil)
	}
	if c.job, err = hooked.Attach(config.Job); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.job.Close()) }()
	if c.instance, err = c.job.Arena().Instantiate(loaded, nil); err != nil {
		return err
	}
	defer c.instance.Close()
	c.sampler = hooked.Sampler{Collector: c.Collector, Members: &c.members, Instance: c.instance, AtReturn: true}
	if err = c.start(config.Program); err == nil {
		config.Started()
		err = c.run(ctx)
	}
	c.report(true)
	err = errors.Join(err, c.allocations.close(), c.devices.close(), c.frees.close())
	c.read()
	c.Finish()
	return err
}

func (c *collector) start(program string) error {
	p := &c.programs
	var errs [3]error
	p.enter, errs[0] = c.instance.Program("enter")
	p.leave, errs[1] = c.instance.Program("leave")
	p.release, errs[2] = c.instance.Program("release")
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	allocations, frees := p.hooks(driver)
	c.devices.hooks = slices.Concat(allocations, frees)
	c.allocations.hooks, c.frees.hooks = p.hooks(slices.Concat(libraries, c.linkedIn(program))...)
	c.sampler.Prepare()
	c.refill(time.Second)
	// Frees come first, or a block could end unseen.
	for _, set := range []*hookSet{&c.frees, &c.allocations, &c.devices} {
		if err := set.open(c.job); err != nil {
			return err
		}
	}
	now := recorder.Now()
	c.switched, c.paced, c.refilled = now, now, now
	c.load.Read(c.Job, now)
	c.report(false)
	return nil
}

// linkedIn returns the allocators in the job's new programs, or in the one that it is about to run.
func (c *collector) linkedIn(program string) (found []allocator) {
	if program != "" {
		// As /proc will have it. If this fails, the program is found once it runs.
		path, _ := filepath.Abs(program)
		path, _ = filepath.EvalSymlinks(path)
		return c.executables.add(path, path)
	}
	for _, p := range c.Job.Processes() {
		if path, err := os.Readlink(p.Path("exe")); err == nil {
			found = append(found, c.executables.add(strings.TrimSuffix(path, " (deleted)"), p.Path("exe"))...)
		}
	}
	return found
}

func (c *collector) hookNewPrograms() error {
	allocations, frees := c.programs.hooks(c.linkedIn("")...)
	return cmp.Or(c.frees.add(c.job, frees), c.allocations.add(c.job, allocations))
}

func (c *collector) run(ctx context.Context) error {
	for began := time.Now(); ; {
		wait, isYoung := beat.After(pollInterval), time.Since(began) < young
		switch {
		case isYoung:
			wait = time.After(youngInterval)
		case c.pace.gap > 0 && c.allocations.link != nil:
			wait = time.After(min(pollInterval, c.switched.Add(window).Sub(recorder.Now())))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-wait:
		}
		if err := c.keepPace(); err != nil {
			return err
		}
		sweep := c.SweepDue()
		if isYoung || sweep || slices.ContainsFunc(c.Job.Processes(), c.isNew) {
			c.sampler.Prepare()
			if err := c.hookNewPrograms(); err != nil {
				return err
			}
		}
		if c.read(); sweep {
			c.sweep()
		}
	}
}

func (c *collector) isNew(p *target.Process) bool { return c.Known(p.PID) == nil }

// keepPace opens and closes windows, and gives the programs their tokens.
func (c *collector) keepPace() (err error) {
	now, open := recorder.Now(), c.allocations.link != nil
	if open {
		c.refill(now.Sub(c.refilled))
	}
	c.refilled = now
	switch inWindows := c.pace.gap > 0; {
	case !open && now.Sub(c.switched) >= c.pace.gap:
		c.read() // what is left of the last window has its scale
		c.scale = c.pace.scale()
		c.refill(window)
		err = c.allocations.open(c.job)
		c.switched, c.counted = recorder.Now(), c.work()
		c.paced = c.switched
	case open && (inWindows && now.Sub(c.switched) >= window || !inWindows && now.Sub(c.paced) >= paceInterval):
		done := c.work()
		if cores, ok := c.load.Read(c.Job, now); ok {
			c.cores = cores
		}
		fresh := work{done.Allocations - c.counted.Allocations, done.Samples - c.counted.Samples, done.Sampling - c.counted.Sampling}
		c.pace.observe(fresh, now.Sub(c.paced), c.cores)
		if c.counted, c.paced = done, now; c.pace.gap > 0 || inWindows {
			err, c.switched = c.allocations.close(), now
		}
		if c.pace.blind && c.frees.link != nil {
			c.read()
			err = errors.Join(err, c.frees.close())
			c.standing.blindFrom = now
		}
		if c.pace.gap > 0 != inWindows {
			c.report(false)
		}
	}
	return err
}

func (c *collector) work() (done work) {
	if values, err := c.instance.Map(".bss").Lookup(hooked.Encode(uint32(0))); err == nil {
		_, _ = binary.Decode(values[0], binary.LittleEndian, &done) // it has that size
	}
	return done
}

func (c *collector) refill(elapsed time.Duration) {
	controls := c.instance.Map("controls")
	for h := range heaps {
		var now control
		if values, err := controls.Lookup(hooked.Encode(h)); err == nil {
			_, _ = binary.Decode(values[0], binary.LittleEndian, &now) // it has that size
		}
		now.refill(h, c.pace.rate(c.cores)*elapsed.Seconds(), c.ledger.live[h], &c.spare[h])
		_ = controls.Update(hooked.Encode(h), hooked.Encode(now)) // an array takes any value
	}
}

// read takes the frees before the samples, so that their blocks are among those.
func (c *collector) read() {
	var frees []freed
	c.instance.Map("frees").Read(func(record []byte) {
		var f freed
		if _, err := binary.Decode(record, binary.LittleEndian, &f); err == nil {
			frees = append(frees, f)
		}
	})
	c.sampler.Read(c.take)
	// A sample can wait behind one that another thread is still writing, which the ring allows for a second.
	const patience = 2 * time.Second
	now := recorder.Now()
	c.early = slices.DeleteFunc(append(c.early, frees...), func(f freed) bool {
		late := f.Time > now || now.Sub(f.Time) > patience
		f.Time = min(max(f.Time, f.ID.Born), now)
		return c.ledger.free(f) || late
	})
}

func (c *collector) take(s *hooked.Sample) {
	index, size := uint32(s.Note[0]), int64(s.Note[1])
	if index >= uint32(len(functions)) || max(size, -size) > 1<<48 || size == math.MinInt64 {
		c.Lose("a record from the target was malformed", 1)
		return
	}
	id := blockID{place{s.Note[3], uint32(s.Note[0] >> 32), functions[index].heap}, recorder.Time(s.Note[2])}
	c.frames = append(append(c.frames[:0], recorder.Frame{Symbol: &leaves[index]}), s.Stack.Frames...)
	a := recorder.Amount{
		Time: s.Time, PID: s.PID, TID: s.TID, Value: max(size, -size), Sampled: size < 0, Stack: recorder.Stack{Frames: c.frames, Cut: s.Stack.Cut},
	}
	if len(s.Stack.Frames) == 0 {
		a.Stack.Cut = recorder.CutUnknownCode
	}
	if id.Place.Heap == host && c.scale > 1 {
		a.Value, a.Sampled = int64(float64(a.Value)*c.scale), true
	}
	blind := id.Place.Heap == host && c.standing.blindFrom != 0
	if blind {
		_ = c.instance.Map("blocks").Delete(hooked.Encode(id.Place)) // it may be gone
		id.Place.Address = 0
	}
	if !c.ledger.allocate(id, &a) && !blind {
		c.Lose("sampled blocks did not fit the table, and do not count as live", 1)
	}
}

// sweep counts losses, and makes room of the blocks that will never be heard of again.
func (c *collector) sweep() {
	count := func(reason string, total int64, counted *int64) {
		c.Lose(reason, total-*counted)
		*counted = max(total, *counted)
	}
	count(hooked.LostUnrun, c.allocations.missed()+c.frees.missed()+c.devices.missed(), &c.missed)
	count(hooked.LostInLapse, int64(c.job.Lapses()), &c.lapses)
	count(collect.LostBufferFull, int64(c.instance.Map("samples").Lost()+c.instance.Map("frees").Lost()), &c.unsent)
	c.Sweep()
	for id, b := range c.ledger.blocks {
		if c.Known(b.pid) == nil || id.Place.Heap == host && c.standing.blindFrom != 0 {
			_ = c.instance.Map("blocks").Delete(hooked.Encode(id.Place)) // it may be gone
			c.ledger.drop(id, b)
		}
	}
	c.report(false)
}
