package latency

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// Config says what to probe and where the events go.
type Config struct {
	Job    *target.Job
	Stacks *stacks.Resolver
	Sink   recorder.Sink
	// Budget is the share of the job's CPU time that the probe may take: 0.01 is 1%, and 0 sets no limit.
	Budget float64
	// Held is set while the job's root is a copy of xtop that has yet to become the command.
	Held bool
	// MayHook lets a probe that the kernel refuses work from inside the target, if it can.
	MayHook bool
	// Started, if set, is called once the probe is on, or cannot be.
	Started func()
}

// A Switch turns programs on, until its result is closed.
type Switch func() (io.Closer, error)

// Switches are a probe's programs. Begins run in windows. Ends, which may be nil, run for a while longer.
type Switches struct{ Begins, Ends Switch }

// A Probe is an object that includes latency.h.
type Probe struct {
	Name      string
	Object    []byte
	RingSize  uint32
	Fields    []string // in the order of OWN_FIELDS
	Configure func(*ebpf.CollectionSpec) error
	// Attach attaches what runs all the time, and returns the rest. job is nil when the probe is only tried.
	Attach   func(o *capture.Object, job *target.Job) (Switches, error)
	Describe Describer
	// Counts, if set, reads the kernel's own counts of the first two operations, as for Counters. See ledger.
	Counts func(*target.Process) ([]recorder.Calls, error)
	// Graph is the kind of the stacks that come with a weight. They are cases of the operations that Counts reads.
	Graph recorder.AmountKind
	// Explain, if set, puts the number that came with a slow case into words.
	Explain func(op uint16, number uint64) string
	// KernelFrames, if set, says for which operations they are worth keeping.
	KernelFrames func(op uint16) bool
	// Fallback, if set, collects what it can when the object cannot be loaded, for the reason given.
	Fallback func(ctx context.Context, config Config, reason error) error
}

// Tracepoints returns a Switch for pairs of a tracepoint and a program. A tracepoint that ends in "?" may be missing.
func Tracepoints(o *capture.Object, pairs ...string) Switch {
	var switches []Switch
	for pair := range slices.Chunk(pairs, 2) {
		switches = append(switches, func() (io.Closer, error) {
			name, optional := pair[0], pair[0][len(pair[0])-1] == '?'
			if optional {
				name = name[:len(name)-1]
			}
			link, err := o.Link(name, pair[1])
			if optional && errors.Is(err, os.ErrNotExist) {
				return closers(nil), nil
			}
			return link, err
		})
	}
	return Together(switches...)
}

// Together joins switches into one.
func Together(switches ...Switch) Switch {
	return func() (io.Closer, error) {
		var on closers
		for _, s := range switches {
			closer, err := s()
			if err != nil {
				return nil, errors.Join(err, on.Close())
			}
			on = append(on, closer)
		}
		return on, nil
	}
}

type closers []io.Closer

func (all closers) Close() error {
	for _, c := range slices.Backward(all) {
		c.Close()
	}
	return nil
}

func (p *Probe) load(root *target.Process) (*capture.Object, error) {
	return capture.Load(capture.Options{
		Object: p.Object, RingSize: p.RingSize, Fields: slices.Concat(nameFields, p.Fields), Configure: p.Configure, Root: root,
	})
}

// Check loads and attaches the probe for no job. root, which may be nil, is for the wording of errors.
func (p *Probe) Check(root *target.Process) error {
	object, err := p.load(root)
	if err != nil {
		return err
	}
	defer object.Close()
	switches, err := p.Attach(object, nil)
	for _, s := range []Switch{switches.Begins, switches.Ends} {
		var on io.Closer
		if err == nil && s != nil {
			if on, err = s(); err == nil {
				object.Keep(on)
			}
		}
	}
	return err
}

// Run collects until ctx ends, and emits the probe's status.
func (p *Probe) Run(ctx context.Context, config Config) error {
	if config.Started == nil {
		config.Started = func() {}
	}
	config.Started = sync.OnceFunc(config.Started)
	defer config.Started()
	object, err := p.load(config.Job.Root)
	if err != nil && p.Fallback != nil {
		return p.Fallback(ctx, config, err)
	} else if err != nil {
		return err
	}

	c := collect.New(collect.Config{Probe: p.Name, Job: config.Job, Stacks: config.Stacks, Sink: config.Sink})
	defer c.Finish()
	r := newReader(p, c, object)
	w := &windows{reader: r, pacer: NewPacer(config.Budget, config.Held)}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var stream *capture.Stream
	stream, err = capture.NewStream(c, object, capture.Handler{
		Capture: r.takeCapture, Record: r.takeRecord,
		Drained: func() (next time.Duration) {
			stream.Introduce()
			if next, w.err = w.advance(); w.err != nil {
				stop()
			}
			return next
		},
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	shared, err := unix.Mmap(object.Maps[".data.control"].FD(), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the probe's settings: %w", err)
	}
	defer func() {
		object.Detach() // which writes to them
		_ = unix.Munmap(shared)
	}()
	r.control = (*control)(unsafe.Pointer(&shared[0]))

	if config.Held {
		r.control.held.Store(1)
	}

	if w.switches, err = p.Attach(object, config.Job); err != nil {
		return err
	}
	object.Keep(w)
	if p.Counts != nil {
		w.ledger = &ledger{job: config.Job, read: p.Counts, ended: object.Maps["ended"], began: time.Now()}
	}
	stream.Introduce()
	if err := w.start(); err != nil {
		return err
	}
	config.Started()
	err = stream.Run(ctx)
	w.finish()
	return errors.Join(err, w.err)
}
