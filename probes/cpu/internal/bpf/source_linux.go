package bpf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/cpu/internal/collect"
	"xtop/recorder"
)

const (
	// readInterval is how long samples wait in the ring, unless it fills or their program is young.
	readInterval = 200 * time.Millisecond
	// Python frees a module's code as soon as it has run, and its name with it, so samples wait less while an
	// interpreter is new to xtop and may be importing.
	importInterval = 20 * time.Millisecond
	importsLast    = 2 * time.Second
)

type source struct {
	*collect.Collector
	program   *program
	reader    *ringbuf.Reader
	assembler assembler

	admitted     map[*target.Process]bool
	running      map[uint32]*running // by pid
	importsUntil recorder.Time
	lost         losses // as last counted
	live         collect.Live
	input        stacks.Input
}

// running is what a sampled process runs.
type running struct {
	image       image
	firstSeen   recorder.Time
	interpreter interpreter // as the kernel has it
}

// Open starts sampling the job.
func Open(c *collect.Collector) (collect.Source, error) {
	loaded, err := load(c.Period, c.Job.Root)
	if err != nil {
		return nil, err
	}
	reader, err := ringbuf.NewReader(loaded.Maps["ring"])
	if err != nil {
		loaded.close()
		return nil, fmt.Errorf("map the sample buffer: %w", err)
	}
	s := &source{
		Collector: c, program: loaded, reader: reader,
		assembler: assembler{open: map[uint32]*capture{}}, running: map[uint32]*running{},
	}
	// From its admission on, the kernel adds a process's children. The second pass finds those from just before.
	s.admit()
	c.Job.Refresh()
	s.admit()
	c.Status(recorder.ProbeOK, fmt.Sprintf("%d Hz, eBPF", c.Hz), "", "")
	return s, nil
}

func (s *source) Close() {
	_ = s.reader.Close()
	s.program.close()
}

// admit tells the kernel of the job's members, once each: later their pids may be strangers'.
func (s *source) admit() {
	admitted := map[*target.Process]bool{}
	for _, p := range s.Job.Processes() {
		admitted[p] = true
		if !s.admitted[p] && p.Alive() {
			// If the table is full, the kernel has counted the process as lost already.
			_ = s.program.Maps["members"].Update(uint32(p.PID), member{}, ebpf.UpdateNoExist)
		}
	}
	s.admitted = admitted
}

func (s *source) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = s.reader.Flush() })()
	var record ringbuf.Record
	var drainBytes int
	for s.reader.SetDeadline(time.Now().Add(readInterval)); ; {
		err := s.reader.ReadInto(&record)
		switch {
		case err == nil:
			if c := s.assembler.add(record.RawSample); c != nil {
				s.emit(c)
			}
			// A ring that never empties must not put off the end, or the sweep.
			if drainBytes += len(record.RawSample); drainBytes < s.reader.BufferSize() {
				continue
			}
		case !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, ringbuf.ErrFlushed):
			return fmt.Errorf("read samples: %w", err)
		}
		drainBytes = 0
		if ctx.Err() != nil {
			s.finish(&record)
			return nil
		}
		if s.SweepDue() {
			s.sweep()
		}
		interval := readInterval
		if recorder.Now() < s.importsUntil {
			interval = importInterval
		}
		s.reader.SetDeadline(time.Now().Add(interval))
	}
}

func (s *source) finish(record *ringbuf.Record) {
	s.program.detach()
	s.reader.SetDeadline(time.Now())
	for s.reader.AvailableBytes() > 0 {
		if s.reader.ReadInto(record) != nil {
			continue
		}
		if c := s.assembler.add(record.RawSample); c != nil {
			s.emit(c)
		}
	}
	s.countLosses()
}

func (s *source) emit(c *capture) {
	r := s.follow(&c.sample)
	p := s.Prepare(int(c.PID))
	s.Name(p, int(c.TID), c.Name[:], c.time)
	s.live = collect.Live{Process: p.Target}
	s.input = stacks.Input{
		TID: int(c.TID), Time: c.time, Kernel: c.Kernel[:c.KernelFrames],
		Python: c.python, PythonCaptured: c.Flags&flagPythonCaptured != 0,
	}
	snapshot := &s.input.Snapshot
	snapshot.Regs.PC, snapshot.Ranges, snapshot.Live = c.PC, c.ranges, &s.live
	copy(snapshot.Regs.R[:], c.Regs[:])
	s.Sample(p, s.Period, &s.input)

	if !s.input.PythonCaptured && p.IsPython() {
		s.importsUntil = max(s.importsUntil, r.firstSeen.Add(importsLast))
		found := interpreter{Image: c.Image, Layout: p.Stacks.Python().Layout()}
		// Without an entry in the table, frames are read from the live process.
		if found != r.interpreter && s.program.Maps["interpreters"].Put(c.PID, &found) == nil {
			r.interpreter = found
		}
	}
}

// follow tells the collector of the fork or exec that a sample shows.
func (s *source) follow(sample *sample) *running {
	pid, r := int(sample.PID), s.running[sample.PID]
	switch {
	case r != nil && r.image == sample.Image:
		return r
	case r != nil && r.image.Born == sample.Image.Born:
		s.Execed(pid)
	case sample.Parent != 0:
		s.Forked(pid, int(sample.Parent))
		if sample.Flags&flagExeced != 0 {
			s.Execed(pid)
		}
	}
	r = &running{image: sample.Image, firstSeen: sample.Head.Time}
	s.running[sample.PID] = r
	return r
}

func (s *source) sweep() {
	s.countLosses()
	s.admit()
	members := s.program.Maps["members"]
	var pids []uint32
	var pid uint32
	for err := members.NextKey(nil, &pid); err == nil && len(pids) < int(members.MaxEntries()); err = members.NextKey(pid, &pid) {
		pids = append(pids, pid)
	}
	for _, pid := range pids {
		if _, err := unix.Getpgid(int(pid)); errors.Is(err, unix.ESRCH) {
			_ = members.Delete(pid)
		} else {
			_, _ = s.Job.Add(int(pid)) // if it is an orphan by now, no scan would find it
		}
	}
	s.Sweep()
	for pid, r := range s.running {
		if s.Known(int(pid)) == nil {
			delete(s.running, pid)
			if r.interpreter != (interpreter{}) {
				_ = s.program.Maps["interpreters"].Delete(pid)
			}
		}
	}
}

func (s *source) countLosses() {
	var now losses
	if s.program.Variables["lost"].Get(&now) == nil {
		s.Lose(collect.LostBufferFull, int64(now.Samples-s.lost.Samples))
		s.Lose("new processes did not fit the kernel's table", int64(now.Children-s.lost.Children))
		s.lost = now
	}
}
