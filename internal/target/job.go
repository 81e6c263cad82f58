//go:build unix

package target

import (
	"errors"
	"maps"
	"slices"
	"sync"
)

// A Job is a process and all its descendants, old and new, or else the processes of a cgroup as they come and go.
// It is safe for concurrent use.
type Job struct {
	Root   *Process // of a cgroup, only its oldest member at the start
	Cgroup *Cgroup  // nil for a process and its descendants

	mu      sync.Mutex
	members map[int]*Process
	roster

	refreshing sync.Mutex
	census     census
}

// NewJob finds the process with that pid and its descendants.
func NewJob(pid int) (*Job, error) {
	root, err := Open(pid)
	if err != nil {
		return nil, err
	}
	j := &Job{Root: root, members: map[int]*Process{pid: root}}
	j.Refresh()
	return j, nil
}

// Processes returns the members as last seen, by pid. A process keeps its pointer while it is a member.
func (j *Job) Processes() []*Process {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(maps.Values(j.members), func(a, b *Process) int { return a.PID - b.PID })
}

// Leader returns a process on which to try xtop's rights: the root, or once that has gone a member that is ours to read.
func (j *Job) Leader() *Process {
	if j.Member(j.Root.PID) != j.Root || !j.Root.Alive() {
		for _, p := range j.Processes() {
			if p.Alive() && p.Readable() == nil {
				return p
			}
		}
	}
	return j.Root
}

// Member returns the member with that pid, or nil.
func (j *Job) Member(pid int) *Process {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.members[pid]
}

// Add makes a descendant a member, for a collector that hears of it before Refresh does.
func (j *Job) Add(pid int) (*Process, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if p := j.members[pid]; p != nil {
		return p, nil
	}
	p, err := Open(pid)
	if err == nil && j.Cgroup != nil {
		return j.addToCgroup(p)
	}
	if err == nil {
		j.members[pid] = p
	}
	return p, err
}

// Refresh drops the members that have ended and adds new descendants. An orphan stays a member.
func (j *Job) Refresh() {
	j.refreshing.Lock()
	defer j.refreshing.Unlock()
	if j.Cgroup != nil {
		j.refreshCgroup()
		return
	}
	j.census.begin()
	for queue := j.Processes(); len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		threads := p.liveThreads()
		if threads == 0 {
			j.mu.Lock()
			delete(j.members, p.PID)
			j.mu.Unlock()
			continue
		}
		for _, pid := range j.census.children(p, threads) {
			// xtop is itself a descendant when the target is the shell that started it.
			if pid == self || j.Member(pid) != nil {
				continue
			}
			// The census may be out of date, and a stranger must never become a member.
			if stat, err := firstThread(pid); err != nil || stat.PPID != p.PID {
				continue
			}
			if child, err := j.Add(pid); err == nil {
				queue = append(queue, child)
			}
		}
	}
}

// ErrEmpty reports a cgroup without a process to profile.
var ErrEmpty = errors.New("holds no process")
