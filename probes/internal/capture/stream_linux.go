package capture

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

const (
	// Python frees a module's code as soon as it has run, and its name with it, so samples wait less while an
	// interpreter is new to xtop and may be importing.
	importInterval = 20 * time.Millisecond
	importsLast    = 2 * time.Second
)

// A Capture is a thread at the instant of capture_send. It is valid until the handler returns.
type Capture struct {
	Process *collect.Process
	// Input is ready for Collector.Stack. A handler that has no use for the stack saves the cost of unwinding.
	Input stacks.Input
	CPU   int
	Note  [8]uint64
}

// A Handler takes what a Stream reads, on the goroutine that runs it. Only Capture must be set.
type Handler struct {
	Capture func(*Capture)
	// Record takes the probe's own records, in the ring's order. The bytes are valid until it returns.
	Record func(kind uint32, record []byte)
	// Drained is called whenever the ring has been read, at least five times a second. It returns how soon it
	// wants the next call, or 0 if it does not mind.
	Drained func() time.Duration
}

// A Stream reads the ring of an object that includes capture.h, and keeps its job and interpreters up to date.
type Stream struct {
	collector *collect.Collector
	object    *Object
	handler   Handler
	ring      *ring
	assembler assembler

	running      map[uint32]*running // by pid
	searches     map[*target.Process]search
	importsUntil recorder.Time
	lost         losses // as last counted
	live         collect.Live
	capture      Capture
}

// running is what a sampled process runs.
type running struct {
	image       image
	firstSeen   recorder.Time
	interpreter interpreter // as the kernel has it
}

// NewStream makes the object follow the collector's job. The stream owns the object, also when it fails.
func NewStream(c *collect.Collector, object *Object, handler Handler) (*Stream, error) {
	ring, err := openRing(object.Maps["ring"])
	if err != nil {
		object.Close()
		return nil, fmt.Errorf("map the sample buffer: %w", err)
	}
	object.Follow(c.Job)
	return &Stream{
		collector: c, object: object, handler: handler, ring: ring,
		assembler: assembler{open: map[uint32]*capture{}}, running: map[uint32]*running{},
	}, nil
}

// Close unloads the object.
func (s *Stream) Close() {
	s.ring.close()
	s.object.Close()
}

// Run reads until ctx ends. It then detaches the object and hands over what is left.
func (s *Stream) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.ring.interrupt)()
	for ctx.Err() == nil {
		s.ring.wait(s.drained())
		if s.ring.read(s.handle); s.collector.SweepDue() {
			s.sweep()
		}
	}
	s.object.Detach()
	s.ring.read(s.handle)
	s.countLosses()
	return nil
}

// drained returns the time until the next read.
func (s *Stream) drained() time.Duration {
	now := recorder.Now()
	interval := NextRead(now).Sub(now)
	if now < s.importsUntil {
		interval = min(interval, importInterval)
	}
	if s.handler.Drained != nil {
		if wanted := s.handler.Drained(); wanted > 0 {
			interval = min(interval, wanted)
		}
	}
	return interval
}

func (s *Stream) handle(record []byte) {
	if len(record) >= 4 && s.handler.Record != nil {
		if kind := binary.LittleEndian.Uint32(record); kind >= KindOwn {
			s.handler.Record(kind, record)
			return
		}
	}
	if c := s.assembler.add(record); c != nil {
		s.emit(c)
	}
}

func (s *Stream) emit(c *capture) {
	r := s.follow(&c.sample)
	p := s.collector.Prepare(int(c.PID))
	s.collector.Name(p, int(c.TID), c.Name[:], c.time)
	s.live = collect.Live{Process: p.Target}
	captured := c.Flags&flagPythonCaptured != 0
	s.capture = Capture{Process: p, CPU: int(c.Head.CPU), Note: c.Note, Input: stacks.Input{
		TID: int(c.TID), Time: c.time, Kernel: c.Kernel[:c.KernelFrames], Python: c.python, PythonCaptured: captured,
	}}
	snapshot := &s.capture.Input.Snapshot
	snapshot.Regs = unwind.KernelRegs(c.Regs[:])
	snapshot.Regs.PC, snapshot.Ranges, snapshot.Live = c.PC, c.ranges, &s.live
	s.handler.Capture(&s.capture)

	if !captured && p.IsPython() {
		s.importsUntil = max(s.importsUntil, r.firstSeen.Add(importsLast))
		in := p.Stacks.Python()
		if in == nil { // it has just run exec
			return
		}
		found := interpreter{Image: c.Image, Layout: in.Layout(), GIL: in.GIL()}
		// Without an entry in the table, frames are read from the live process.
		if found != r.interpreter && s.object.Maps["interpreters"].Put(c.PID, &found) == nil {
			r.interpreter = found
		}
	}
}

// follow tells the collector of the fork or exec that a sample shows.
func (s *Stream) follow(sample *sample) *running {
	pid, r := int(sample.PID), s.running[sample.PID]
	switch {
	case r != nil && r.image == sample.Image:
		return r
	case r != nil && r.image.Born == sample.Image.Born:
		s.collector.Execed(pid, sample.Image.Program)
	case sample.Parent != 0:
		s.collector.Forked(pid, int(sample.Parent))
		if sample.Flags&flagExeced != 0 {
			s.collector.Execed(pid, sample.Image.Program)
		}
	}
	r = &running{image: sample.Image, firstSeen: sample.Head.Time}
	s.running[sample.PID] = r
	return r
}

func (s *Stream) sweep() {
	s.countLosses()
	s.object.Sweep(s.collector.Job)
	s.collector.Sweep()
	for pid, r := range s.running {
		if s.collector.Known(int(pid)) == nil {
			delete(s.running, pid)
			if r.interpreter != (interpreter{}) {
				_ = s.object.Maps["interpreters"].Delete(pid)
			}
		}
	}
}

func (s *Stream) countLosses() {
	var now losses
	if s.object.Variables["lost"].Get(&now) == nil {
		s.collector.Lose(collect.LostBufferFull, int64(now.Samples-s.lost.Samples))
		s.collector.Lose("new processes did not fit the kernel's table", int64(now.Children-s.lost.Children))
		s.lost = now
	}
}
