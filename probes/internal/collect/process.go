//go:build unix

package collect

import (
	"bytes"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/recorder"
)

const (
	maxEarlyMappings = 256 // more than a program loads before its first sample
	maxAncestors     = 8
)

// A Process is a member of the job that a source has heard of. Nothing is read of it until its first sample, since
// a shell script starts hundreds a second and most never have one.
type Process struct {
	PID int
	// Target is nil when the process ended before xtop could look at it. Stacks is nil if nothing else tells of
	// its mappings either.
	Target *target.Process
	Stacks *stacks.Process

	parent  int // 0 unless its start was seen
	opened  bool
	execed  bool             // before it was opened
	program uint64           // of the last exec
	mapped  []target.Mapping // before it was opened

	name      string // as last emitted
	described bool   // with its command
	samples   int    // since its last exec
	threads   map[int]*thread
	active    bool // heard of since the last sweep
}

type thread struct {
	name   string
	active bool
}

// Young reports whether p's next sample is among the first of its program.
func (p *Process) Young() bool { return p.samples < YoungSamples }

// IsPython reports whether p's stacks hold Python frames.
func (p *Process) IsPython() bool { return p.Stacks != nil && p.Stacks.Python() != nil }

// Named reports whether the collector knows what a thread is called.
func (p *Process) Named(tid int) bool { return p.threads[tid] != nil }

// Known returns the record of pid if there is one.
func (c *Collector) Known(pid int) *Process { return c.processes[pid] }

func (c *Collector) process(pid int) *Process {
	p := c.processes[pid]
	if p == nil {
		p = &Process{PID: pid, threads: map[int]*thread{}}
		c.processes[pid] = p
	}
	p.active = true
	return p
}

func (c *Collector) forget(p *Process) {
	delete(c.processes, p.PID)
	if p.Stacks != nil {
		c.Stacks.Forget(p.PID)
	}
}

// Forked notes that parent has started a process, whose pid may have been another's.
func (c *Collector) Forked(pid, parent int) {
	if old := c.processes[pid]; old != nil {
		c.forget(old)
	}
	c.process(pid).parent = parent
}

// Execed notes that pid now runs another program. program is as for stacks.Process.Execed.
func (c *Collector) Execed(pid int, program uint64) {
	p := c.process(pid)
	p.name, p.described, p.samples = "", false, 0
	p.execed, p.program, p.mapped = true, program, nil
	clear(p.threads)
	if p.Stacks != nil {
		p.Stacks.Execed(program)
	}
}

// Mapped notes that pid has mapped code.
func (c *Collector) Mapped(pid int, m target.Mapping) {
	switch p := c.process(pid); {
	case p.Stacks != nil:
		p.Stacks.Mapped(m)
	case len(p.mapped) < maxEarlyMappings:
		p.mapped = append(p.mapped, m)
	}
}

// Prepare returns the process whose sample comes next. It makes it a member of the job, and reads what its stacks
// will need while it still lives.
func (c *Collector) Prepare(pid int) *Process {
	p := c.process(pid)
	c.open(p, maxAncestors)
	if p.Stacks != nil && p.Young() {
		p.Stacks.MappingsChanged()
		p.Stacks.Preload()
	}
	return p
}

func (c *Collector) open(p *Process, ancestors int) {
	if p.opened {
		return
	}
	p.opened = true
	if member := c.Job.Member(p.PID); member != nil && p.parent != 0 && !member.Alive() {
		c.Job.Refresh() // it may be an earlier owner of the pid
	}
	p.Target, _ = c.Job.Add(p.PID)
	// A child has its parent's code, and its parent's root directory to find more in.
	if p.parent != 0 && ancestors > 0 && (!p.execed || len(p.mapped) > 0) {
		parent := c.process(p.parent)
		if c.open(parent, ancestors-1); parent.Stacks != nil {
			p.Stacks = c.Stacks.Forked(parent.Stacks, p.PID)
		}
	}
	if p.Stacks == nil && p.Target != nil {
		p.Stacks = c.Stacks.Process(p.Target)
	}
	if p.Stacks != nil {
		if p.execed {
			p.Stacks.Execed(p.program)
		}
		for _, m := range p.mapped {
			p.Stacks.Mapped(m)
		}
	}
	p.mapped = nil
}

// Name notes what a thread is called at that instant. name may end in NULs.
func (c *Collector) Name(p *Process, tid int, name []byte, at recorder.Time) {
	if c.Job.Excludes(p.PID) {
		return
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	t := p.threads[tid]
	renamed := t == nil || t.name != string(name)
	if renamed {
		t = &thread{name: string(name), active: true}
		p.threads[tid] = t
	}
	// In the middle of an exec a process has no command yet, so its next samples try again.
	if !p.described && p.Young() || renamed && tid == p.PID && p.name != t.name {
		c.announce(p, t.name, at)
	}
	if renamed {
		c.Sink.Emit(&recorder.Thread{Time: at, PID: p.PID, TID: tid, Name: t.name})
	}
}

// announce describes p, by the name of one of its threads if it has ended.
func (c *Collector) announce(p *Process, name string, at recorder.Time) {
	event := recorder.Process{Time: at, PID: p.PID, PPID: p.parent, Name: name, Rank: recorder.NoRank}
	if p.Target != nil {
		if info, err := p.Target.Info(); err == nil {
			event.PPID, event.Name, event.Command, event.Rank = info.PPID, info.Name, info.Command, info.Rank
		}
	}
	whole := len(event.Command) > 0
	// Of a process that has ended, what was said while it lived is better.
	if whole || p.name == "" && (p.parent != 0 || p.execed) {
		c.Sink.Emit(&event)
	}
	p.name, p.described = event.Name, p.described || whole
}
