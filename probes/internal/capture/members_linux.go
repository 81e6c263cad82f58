package capture

import (
	"errors"
	"maps"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// Follow fills the kernel's table with the job. From then on the kernel adds children.
func (o *Object) Follow(job *target.Job) {
	o.Keep(job.Watch(func(p *target.Process, joined bool) {
		if joined {
			_ = o.Maps["members"].Update(uint32(p.PID), member{}, ebpf.UpdateNoExist)
		} else {
			_ = o.Maps["members"].Delete(uint32(p.PID))
		}
	}))
	o.admit(job)
	job.Refresh() // finds the children of just before
	o.admit(job)
}

// admit tells the kernel of the job's members, once each: later their pids may be strangers'.
func (o *Object) admit(job *target.Job) {
	admitted := map[*target.Process]bool{}
	for _, p := range job.Processes() {
		admitted[p] = true
		if !o.admitted[p] && p.Alive() {
			// If the table is full, the kernel has counted the process as lost already.
			_ = o.Maps["members"].Update(uint32(p.PID), member{}, ebpf.UpdateNoExist)
		}
	}
	o.settled = o.settled && maps.Equal(admitted, o.admitted)
	o.admitted = admitted
}

// Sweep brings the kernel's table and the job up to date with each other. A Stream calls it every second.
func (o *Object) Sweep(job *target.Job) {
	o.admit(job)
	// Going through the table takes as long when it is nearly empty.
	var forks uint64
	if o.Variables["forks"].Get(&forks) == nil && forks == o.forks && o.settled {
		return
	}
	members := o.Maps["members"]
	var pids []uint32
	var pid uint32
	for err := members.NextKey(nil, &pid); err == nil && len(pids) < int(members.MaxEntries()); err = members.NextKey(pid, &pid) {
		pids = append(pids, pid)
	}
	o.forks, o.settled = forks, len(pids) == len(o.admitted)
	for _, pid := range pids {
		if _, err := unix.Getpgid(int(pid)); errors.Is(err, unix.ESRCH) {
			_ = members.Delete(pid)
		} else {
			_, _ = job.Add(int(pid)) // if it is an orphan by now, no scan would find it
		}
	}
}
