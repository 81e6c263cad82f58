package causal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"xtop/internal/fault"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/recorder"
)

// A Control says which experiments are wanted, across runs of the collector. It is safe for concurrent use.
type Control struct {
	profile atomic.Pointer[profile] // nil unless a study runs
	changed chan struct{}

	mu     sync.Mutex
	plan   *Plan // the latest
	wanted bool
}

// NewControl returns a control that wants the plan's experiments, or none for nil.
func NewControl(plan *Plan) *Control {
	return &Control{changed: make(chan struct{}, 1), plan: plan, wanted: plan != nil}
}

// Start begins experiments. An empty point keeps the last one, and the region, if any, joins those that are tried.
func (c *Control) Start(progress, region string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	plan := Plan{AlsoCandidates: true}
	if c.plan != nil {
		plan = *c.plan
	}
	if progress != "" {
		plan.Progress, plan.Until = progress, ""
	}
	if region != "" && !slices.Contains(plan.Regions, region) {
		plan.Regions = append(slices.Clone(plan.Regions), region)
	}
	if err := plan.Check(); err != nil {
		return err
	}
	c.plan = &plan
	c.want(true)
	return nil
}

// Stop ends the experiments, and has their hooks taken out.
func (c *Control) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want(false)
}

func (c *Control) want(on bool) {
	c.wanted = on
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *Control) current() (Plan, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.changed:
	default:
	}
	if !c.wanted {
		return Plan{}, false
	}
	return c.plan.withDefaults(), true
}

// Emit takes the other collectors' events, from which candidates and the times of kernels come.
func (c *Control) Emit(event recorder.Event) {
	p := c.profile.Load()
	if p == nil {
		return
	}
	switch e := event.(type) {
	case *recorder.Sample:
		p.addSample(e)
	case *recorder.Launch:
		p.addLaunch(e)
	}
}

// Config says what to experiment on.
type Config struct {
	Job     *target.Job
	Stacks  *stacks.Resolver
	Sink    recorder.Sink
	Control *Control
}

// Run makes the experiments that are wanted, until ctx ends. It leaves the job alone while none are.
func Run(ctx context.Context, config Config) {
	for ctx.Err() == nil {
		plan, wanted := config.Control.current()
		until, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		if wanted {
			running.Go(func() { conduct(until, config, plan) })
		}
		select {
		case <-ctx.Done():
		case <-config.Control.changed:
		}
		stop()
		running.Wait()
	}
}

// conduct runs one study, and leaves its last state in the recording.
func conduct(ctx context.Context, config Config, plan Plan) {
	s := newStudy(config, plan)
	config.Control.profile.Store(s.profile)
	defer config.Control.profile.Store(nil)
	err := errors.Join(s.run(ctx), s.close())
	s.state.Running = false
	if s.state.Note == surveying {
		s.state.Note = ""
	}
	if s.failed = err != nil && ctx.Err() == nil && !errors.Is(err, target.ErrGone); s.failed {
		s.state.Note, s.state.Remedy = fault.Split(err)
	}
	s.publish()
}
