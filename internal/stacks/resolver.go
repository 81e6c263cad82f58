//go:build unix

package stacks

import (
	"sync"

	"xtop/internal/target"
)

// A Resolver holds the processes of a session and the modules that they share. It is safe for concurrent use.
type Resolver struct {
	// NoPython leaves Python frames out, and NoSource source files unread. Set them before the first use.
	NoPython, NoSource bool

	modules   *modules
	scratches chan *scratch
	sources   sourceCache

	mu        sync.RWMutex
	processes map[int]*Process
}

// NewResolver returns a resolver that knows no process yet.
func NewResolver() *Resolver {
	return &Resolver{
		modules:   newModules(descriptorLimit()),
		scratches: make(chan *scratch, keptScratches),
		processes: map[int]*Process{},
	}
}

// Process returns the state of a process, which it keeps until Forget.
func (r *Resolver) Process(t *target.Process) *Process {
	r.mu.RLock()
	p := r.processes[t.PID]
	r.mu.RUnlock()
	if p != nil && p.handle.Load() == t {
		return p
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	// Another handle on the pid is the same process, unless the pid has been reused.
	if p = r.processes[t.PID]; p == nil || p.handle.Load() != t && t.Alive() && !p.alive() {
		p = newProcess(r, t)
		r.processes[t.PID] = p
	}
	p.handle.Store(t)
	return p
}

// Forked returns the state of parent's new child, which starts with its parent's mappings. The child may have
// ended already.
func (r *Resolver) Forked(parent *Process, pid int) *Process {
	t, _ := target.Open(pid)
	r.mu.Lock()
	p := r.processes[pid]
	if p == nil || t != nil && t.Alive() && !p.alive() {
		p = newProcess(r, t)
		r.processes[pid] = p
	}
	r.mu.Unlock()
	p.inherit(parent)
	return p
}

// Forget drops a process that has ended. Frames that were made of it stay valid.
func (r *Resolver) Forget(pid int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.processes, pid)
}

// Close closes the files. Call it once the frames have been named: a deleted file cannot be opened again.
func (r *Resolver) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.processes)
	r.modules.files.closeAll()
}
