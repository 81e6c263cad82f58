package target

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// restartTime is how long a cgroup may be missing before its job is over. systemd removes it during a restart.
const restartTime = 2 * time.Second

// ErrOutside reports a process that is not in its job's cgroup, although a member may have started it.
var ErrOutside = errors.New("not in the cgroup")

// roster is what a job knows of its cgroup. Job.mu guards it.
type roster struct {
	outside  map[int]*Process // living processes that a collector may take for members
	listed   uint64           // when the last listing began, in the unit of Process.started
	verified time.Time        // when pids were last checked for new owners
	existed  time.Time
	watches  map[*watch]bool
}

type watch struct {
	job    *Job
	notify func(p *Process, joined bool)
}

// NewCgroupJob finds the processes of a cgroup.
func NewCgroupJob(c *Cgroup) (*Job, error) {
	root, err := c.Oldest()
	if err != nil {
		return nil, err
	}
	root.Migrant = true
	j := &Job{Root: root, Cgroup: c, members: map[int]*Process{root.PID: root}}
	j.roster = roster{outside: map[int]*Process{}, listed: sinceBoot(), watches: map[*watch]bool{}}
	j.Refresh()
	return j, nil
}

func sinceBoot() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for a bad clock id
	return uint64(time.Duration(now.Nano()) / clockTick)
}

// Watch calls notify, until the result is closed, when a process joins the job's cgroup or is found alive outside it.
// notify must not use the job. A job that is not a cgroup changes only by forks and exits, and never calls it.
func (j *Job) Watch(notify func(p *Process, joined bool)) io.Closer {
	w := &watch{j, notify}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.Cgroup != nil {
		j.watches[w] = true
	}
	return w
}

func (w *watch) Close() error {
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	delete(w.job.watches, w)
	return nil
}

// Excludes reports whether a process was found alive outside the job's cgroup.
func (j *Job) Excludes(pid int) bool {
	if j.Cgroup == nil {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.outside[pid] != nil
}

// Over reports whether the job has ended for good, as of the last Refresh. An empty cgroup may yet get members.
func (j *Job) Over() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.members) == 0 && (j.Cgroup == nil || time.Since(j.existed) > restartTime)
}

// refreshCgroup makes the members those that the cgroup lists.
func (j *Job) refreshCgroup() {
	before, began := j.Processes(), sinceBoot()
	pids, present := j.Cgroup.PIDs(), exists(j.Cgroup.Dir)
	j.mu.Lock()
	defer j.mu.Unlock()
	verify := time.Since(j.verified) > time.Second
	if verify {
		j.verified = time.Now()
		maps.DeleteFunc(j.outside, func(_ int, p *Process) bool { return !p.Alive() })
	}
	for _, p := range before {
		switch _, listed := slices.BinarySearch(pids, p.PID); {
		case listed && !verify:
		case !p.Alive():
			delete(j.members, p.PID)
		case !listed && j.isOutside(p):
			j.expel(p)
		}
	}
	for _, pid := range pids {
		if j.members[pid] != nil {
			continue
		}
		if p, err := Open(pid); err == nil && p.Alive() {
			j.admit(p)
		}
	}
	if j.listed = began; present {
		j.existed = time.Now()
	}
}

// isOutside lists the cgroup afresh, since one listing can miss a process that moves within it. The kernel leaves out
// a process that has begun to exit.
func (j *Job) isOutside(p *Process) bool {
	if _, listed := slices.BinarySearch(j.Cgroup.PIDs(), p.PID); listed {
		return false
	}
	stat, err := p.Stat(p.liveThread())
	return err == nil && !stat.exiting
}

// addToCgroup is Add for a process that is not a member yet.
func (j *Job) addToCgroup(p *Process) (*Process, error) {
	if known := j.outside[p.PID]; known != nil && known.started == p.started || j.isOutside(p) {
		j.expel(p)
		return nil, ErrOutside
	}
	j.admit(p)
	return p, nil
}

func (j *Job) admit(p *Process) {
	p.Migrant = p.started < j.listed
	j.members[p.PID] = p
	delete(j.outside, p.PID)
	for w := range j.watches {
		w.notify(p, true)
	}
}

func (j *Job) expel(p *Process) {
	j.outside[p.PID] = p
	delete(j.members, p.PID)
	for w := range j.watches {
		w.notify(p, false)
	}
}
