//go:build unix

package stacks

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"xtop/internal/target"
	"xtop/recorder"
)

// Mappings are read again on a hint, after a stack that was cut, and now and then, since a library can be replaced
// without either. The intervals are multiples of what a read costs, which grows with the number of mappings.
const (
	readCost        = 60 * time.Microsecond
	readCostPerLine = 1500 * time.Nanosecond
	leastInterval   = 50 // on average; readBurst lets a few reads come closer
	readBurst       = 500 * time.Millisecond
	routineInterval = 500
	routineLeast    = 250 * time.Millisecond

	// Replaced spaces are kept for samples that are handled late.
	keptSpaces    = 4
	keptSpacesFor = 5 * time.Second
)

// A Process makes the stacks of one process. It is safe for concurrent use.
type Process struct {
	resolver *Resolver
	target   *target.Process // nil if it ended before it was seen
	handle   atomic.Pointer[target.Process]

	spaces         atomic.Pointer[[]*space] // the current one, then those it replaced
	nextRead       atomic.Int64             // a recorder.Time
	nextCutRead    atomic.Int64
	view           atomic.Pointer[fileView]
	generated      atomic.Pointer[generatedNames] // nil until the program is seen to run generated code
	generatedRules atomic.Pointer[generatedRules]

	mu       sync.Mutex
	program  os.FileInfo
	execs    uint64
	paidUp   recorder.Time // when the reads so far will have been spread out enough
	patience time.Duration // doubles while cut stacks lead to reads that find nothing new
	python   pythonState
}

// now is recorder.Now without a system call.
var now = func() func() recorder.Time {
	base, start := recorder.Now(), time.Now()
	return func() recorder.Time { return base.Add(time.Since(start)) }
}()

func newProcess(r *Resolver, t *target.Process) *Process {
	p := &Process{resolver: r, target: t}
	p.spaces.Store(&[]*space{{process: p}})
	return p
}

func (p *Process) alive() bool { return p.target != nil && p.target.Alive() }

func (p *Process) current() *space { return (*p.spaces.Load())[0] }

// Preload opens the files of all the process's code, so that its stacks can be made after it has ended.
func (p *Process) Preload() {
	p.refreshIfDue()
	s := p.current()
	for _, r := range s.regions {
		s.loadedAt(r.mapping.Start)
	}
}

// MappingsChanged says that the process may have mapped or unmapped code.
func (p *Process) MappingsChanged() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readSoon()
}

func (p *Process) readSoon() {
	p.nextRead.Store(min(p.nextRead.Load(), int64(p.paidUp.Add(-readBurst))))
}

// Mapped says that the process has made a mapping. Unlike MappingsChanged, it serves a process that has ended.
func (p *Process) Mapped(m target.Mapping) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.current()
	if r := old.at(m.Start); m.Start >= m.End || r != nil && sameCode(r.mapping, m) {
		return
	}
	p.replace(newSpace(p, old.with(m), old), false)
	if m.Inode != 0 {
		p.readSoon() // for the file's data, which finding Python and rebuilding a deleted library need
	}
}

// Execed says that the process has become another program. Several collectors may tell of one exec, so they give the
// kernel's count of the process's execs, or 0 if they do not know it.
func (p *Process) Execed(count uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if count != 0 && count <= p.execs {
		return
	}
	p.execs = count
	p.replace(&space{process: p}, true)
	p.program = nil
	p.nextRead.Store(0)
}

// inherit gives a child its parent's mappings: as its own if it has none yet, else as those it had before.
func (p *Process) inherit(parent *Process) {
	parent.refreshIfDue()
	from := parent.current()
	s := newSpace(p, from.mappings, &space{})
	for i, r := range from.regions {
		// The parent's file stays open, and the child may not be there to open it.
		if r.mapping.Inode != 0 && r.mapping.Deleted {
			s.regions[i] = from.loadedAt(r.mapping.Start)
		}
	}
	parent.mu.Lock()
	program := parent.program
	parent.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	spaces := *p.spaces.Load()
	if len(spaces[0].mappings) == 0 {
		p.program = program
		p.view.Store(parent.view.Load())
		p.spaces.Store(&[]*space{s})
		return
	}
	s.replaced = now()
	p.spaces.Store(new(append(slices.Clip(spaces), s)))
}

func (p *Process) refreshIfDue() {
	if int64(now()) < p.nextRead.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if int64(now()) >= p.nextRead.Load() {
		p.refresh()
	}
}

// refreshAfterCut reports whether reading the mappings again found other code. An unknown leaf is a sure sign of it.
func (p *Process) refreshAfterCut(taken recorder.Time, unknownLeaf bool) bool {
	at := now()
	if taken != 0 && taken < p.current().seen || !unknownLeaf && int64(at) < p.nextCutRead.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if at < p.paidUp.Add(-readBurst) {
		return false
	}
	changed := p.refresh()
	if p.patience = min(max(2*p.patience, time.Millisecond), time.Minute); changed {
		p.patience = 0
	}
	p.nextCutRead.Store(int64(at.Add(p.patience)))
	return changed
}

// refresh reads the mappings, and reports whether the code has changed. Those of a process that has ended are kept.
func (p *Process) refresh() bool {
	at, old := now(), p.current()
	var mappings []target.Mapping
	var program os.FileInfo
	if p.alive() {
		program, _ = p.target.StatExecutable()
		mappings, _ = p.target.Mappings()
	}
	cost := readCost + time.Duration(len(mappings))*readCostPerLine
	if runtime.GOOS == "freebsd" { // it counts each mapping's pages, with the address space locked
		cost = max(cost, now().Sub(at))
	}
	p.paidUp = max(p.paidUp, at).Add(leastInterval * cost)
	// The due time is stored last, so that no walk gets ahead of the first read.
	defer p.nextRead.Store(int64(at.Add(max(routineInterval*cost, routineLeast))))
	if len(mappings) == 0 {
		return false
	}
	p.generatedRules.Load().expire(generatedRulesLast)

	s := newSpace(p, mappings, old)
	s.seen = at
	execed := p.program != nil && program != nil && !os.SameFile(p.program, program) || movedVDSO(old, s)
	p.program = program
	p.replace(s, execed)
	changed := !slices.Equal(old.regions, s.regions)
	if old.seen == 0 || old.lacksFileOf(s) || s.lacksFileOf(old) {
		p.python.stale.Store(true)
		p.look()
	} else if execed {
		p.look()
	}
	return changed
}

// movedVDSO detects an exec of the same program, which places the vDSO anew.
func movedVDSO(old, s *space) bool {
	isVDSO := func(r *region) bool { return r.mapping.Path == vdsoPath }
	before, after := slices.IndexFunc(old.regions, isVDSO), slices.IndexFunc(s.regions, isVDSO)
	return before >= 0 && after >= 0 && old.regions[before].mapping.Start != s.regions[after].mapping.Start
}

// replace makes s the current space, and for a while keeps those that have code that s lacks.
func (p *Process) replace(s *space, execed bool) {
	at, spaces := now(), []*space{s}
	for i, old := range *p.spaces.Load() {
		kept := *old
		kept.otherProgram = old.otherProgram || execed
		if i == 0 {
			kept.replaced = at
		}
		if s.lacksFileOf(old) && at.Sub(kept.replaced) < keptSpacesFor && len(spaces) <= keptSpaces {
			spaces = append(spaces, &kept)
		}
	}
	p.spaces.Store(&spaces)
	if execed {
		p.python.reset()
		p.view.Store(nil)
		p.generated.Store(nil)
		p.generatedRules.Store(nil)
	}
}
