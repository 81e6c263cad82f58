//go:build unix

package cpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync"
	"time"

	"xtop/internal/fault"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// Config says what to sample and where the events go.
type Config struct {
	Job    *target.Job
	Stacks *stacks.Resolver
	Sink   recorder.Sink
	Hz     int // 0 is DefaultHz
	Source Source
	// Budget is the share of its time that a thread may spend stopped: 0.01 is 1%, and 0 sets no limit.
	Budget float64
	// NoPython reports the python probe as off. Stacks must have been told to leave Python alone too.
	NoPython bool
	// Started, if set, is called once sampling is on, or cannot be.
	Started func()
}

// A way is a source, and how to start and to try it.
type way struct {
	name  Source
	open  func(*collect.Collector) (collect.Source, error)
	check func(*target.Process) error
}

// Run samples the job until ctx ends. It emits the status of the cpu and python probes.
func Run(ctx context.Context, config Config) error {
	started := func() {}
	if config.Started != nil {
		started = sync.OnceFunc(config.Started)
	}
	defer started()

	hz := cmp.Or(config.Hz, DefaultHz)
	if hz < 1 || hz > MaxHz {
		return fault.New(fmt.Sprintf("Give -F a rate from 1 to %d", MaxHz), "cannot sample at %d Hz", hz)
	}
	c := collect.New(collect.Config{
		Probe: "cpu", Job: config.Job, Stacks: config.Stacks, Sink: config.Sink,
		Hz: hz, Period: time.Second / time.Duration(hz), Budget: config.Budget, NoPython: config.NoPython,
	})
	source, err := open(c, config.Source)
	if err != nil {
		c.Unavailable(err)
		return err
	}
	defer source.Close()
	c.Start()
	defer c.Finish()
	started()
	return source.Run(ctx)
}

func open(c *collect.Collector, wanted Source) (collect.Source, error) {
	if err := usable(c.Job.Leader()); err != nil {
		return nil, err
	}
	var failures []SourceCheck
	for _, s := range sources {
		if wanted != Auto && wanted != s.name {
			continue
		}
		source, err := s.open(c)
		if err == nil {
			return source, nil
		}
		failures = append(failures, SourceCheck{s.name, err})
		c.PassedOver = err
	}
	switch len(failures) {
	case 0:
		return nil, fault.New("Choose "+sourceNames, "there is no CPU sampling source named %q here", wanted)
	case 1:
		return nil, failures[0].Err
	}
	if !c.Job.Leader().Alive() {
		return nil, fault.New("List the running ones with: xtop", "pid %d: %w", c.Job.Root.PID, target.ErrGone)
	}
	return nil, allRefused(failures[1].Err, failures[2].Err)
}

// allRefused explains the sources that need no privileges: an owner does not expect eBPF to work.
func allRefused(perfErr, stopErr error) error {
	perfCause, remedy := fault.Split(perfErr)
	stopCause, stopRemedy := fault.Split(stopErr)
	if strings.HasPrefix(stopRemedy, remedy) { // under Yama it adds that xtop run works
		remedy = stopRemedy
	}
	return fault.New(cmp.Or(remedy, "See: xtop doctor"), "%s, and %s", perfCause, stopCause)
}

// usable reports what would defeat every source. p may be nil.
func usable(p *target.Process) error {
	if p == nil {
		return nil
	}
	err := p.Readable()
	if errors.Is(err, fs.ErrPermission) && runtime.GOOS == "darwin" {
		return err // root is often refused too
	}
	if errors.Is(err, fs.ErrPermission) {
		return fault.New(collect.TrySudo(p), "pid %d is not ours to read: %w", p.PID, fs.ErrPermission)
	}
	if err != nil {
		return fault.New("List the running ones with: xtop", "pid %d: %w", p.PID, target.ErrGone)
	}
	return nil
}

// Check tries each source, best first, on p, or without a target when p is nil.
func Check(p *target.Process) []SourceCheck {
	checks := make([]SourceCheck, len(sources))
	common := usable(p)
	for i, s := range sources {
		checks[i] = SourceCheck{s.name, common}
		if common == nil {
			checks[i].Err = s.check(p)
		}
	}
	return checks
}
