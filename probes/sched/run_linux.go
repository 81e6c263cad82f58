package sched

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"time"

	"xtop/internal/fault"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// The probes, as --probes names them.
const (
	offCPUProbe = "offcpu"
	schedProbe  = "sched"
)

const defaultHz = 99

// Config says what to record and where the events go.
type Config struct {
	Job    *target.Job
	Stacks *stacks.Resolver
	Sink   recorder.Sink
	// Waits is the offcpu probe and Latencies the sched probe. Either gives the threads' times.
	Waits, Latencies bool
	// Hz is how many stacks a second of waiting gets, where the budget allows; 0 is 99.
	Hz int
	// Budget is the share of the target's time that tracing may take: 0.01 is 1%, and 0 sets no limit.
	Budget float64
	// NoKernel uses only what a user without privileges has.
	NoKernel bool
	// Held, if set, reports whether the job's root has yet to become the command that it was started for.
	Held func() bool
	// Started, if set, is called once recording is on.
	Started func()
}

// Run records until ctx ends, and emits the statuses of the probes that were asked for.
func Run(ctx context.Context, config Config) error {
	if err := usable(); err != nil {
		return err
	}
	p := newProbe(config)
	defer p.collector.Finish()
	err := errors.New("eBPF was not asked for")
	if !config.NoKernel {
		ring := uint32(usualRing)
		if config.Budget == 0 {
			ring = largeRing
		}
		p.kernel, err = loadKernel(config.Job.Root, ring)
	}
	if err != nil {
		p.refusal = err
		p.runWithoutKernel(ctx)
		return nil
	}
	p.look.kernel = p.kernel
	var stream *capture.Stream
	stream, err = capture.NewStream(p.collector, p.kernel.Object, capture.Handler{
		Capture: p.captured, Record: p.record,
		Drained: func() time.Duration {
			if p.held() == 0 {
				stream.Introduce()
			}
			return p.step()
		},
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	p.kernel.set("held", uint32(p.held()))
	if err := p.trace(); err != nil {
		return err
	}
	p.started()
	ctx, p.fail = context.WithCancelCause(ctx)
	defer p.fail(nil)
	err = stream.Run(ctx)
	p.finish()
	return cmp.Or(err, p.failure)
}

func (p *probe) runWithoutKernel(ctx context.Context) {
	p.count(recorder.Now())
	p.started()
	for timer := time.NewTimer(0); ; timer.Reset(p.step()) {
		select {
		case <-timer.C:
		case <-ctx.Done():
			p.finish()
			return
		}
	}
}

func newProbe(config Config) *probe {
	period, name := time.Second/time.Duration(cmp.Or(config.Hz, defaultHz)), offCPUProbe
	if !config.Waits {
		name = schedProbe
	}
	c := collect.New(collect.Config{Probe: name, Job: config.Job, Stacks: config.Stacks, Sink: config.Sink})
	return &probe{
		config: config, period: period, collector: c,
		out: &output{
			sink: config.Sink, waits: config.Waits, queues: config.Latencies, root: config.Job.Root.PID,
			brief: map[int]*recorder.ThreadTimes{},
		},
		look:        newOnlooker(config.Job, config.Stacks),
		interpreter: interpreter{collector: c, functions: map[uint64]kernelFunction{}},
		pacer:       newPacer(config.Budget, period, runtime.NumCPU()),
		statuses:    map[string]recorder.ProbeStatus{},
	}
}

// usable reports what would defeat both ways of recording.
func usable() error {
	if runtime.GOARCH != "amd64" {
		return fault.New("Record on an x86-64 machine", "the scheduler probes on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
	}
	if _, err := (threadFiles{os.Getpid(), os.Getpid()}).counters(); err != nil {
		return fault.New("Run the target outside its sandbox, on a kernel built with CONFIG_SCHED_INFO",
			"/proc has no scheduler counters: %w", errors.ErrUnsupported)
	}
	return nil
}

// Check tries the probes. p, which may be nil, is for the wording of errors. If they work only in part, it returns why.
func Check(p *target.Process) (shortfall, err error) {
	if err := usable(); err != nil {
		return nil, err
	}
	k, err := loadKernel(p, uint32(os.Getpagesize()))
	if err != nil {
		return err, nil
	}
	defer k.Close()
	return k.start(0), nil
}
