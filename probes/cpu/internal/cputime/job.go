//go:build unix

package cputime

import (
	"maps"
	"runtime"
	"time"

	"xtop/internal/target"
)

const minRefreshGap = 50 * time.Millisecond

// A Job keeps a Tracker for each process of a job, for sources that the kernel does not tell of new ones.
type Job struct {
	job         *target.Job
	trackers    map[*target.Process]*Tracker
	ledger      *Ledger
	nextRefresh time.Time
}

// NewJob counts the job's CPU time from now on.
func NewJob(job *target.Job) *Job {
	j := &Job{job: job, ledger: NewLedger(job), trackers: map[*target.Process]*Tracker{}}
	j.refresh(time.Now())
	return j
}

// Close gives up the files that the trackers keep open.
func (j *Job) Close() {
	for _, t := range j.trackers {
		t.Close()
	}
}

// Poll calls visit with the busy threads of each process that has some. It returns the CPU time that went to
// threads and processes before they were found.
func (j *Job) Poll(visit func(*target.Process, []*Thread)) (missed time.Duration) {
	now := time.Now()
	if now.After(j.nextRefresh) {
		missed = j.refresh(now)
	}
	for p, tracker := range j.trackers {
		busy, unseen := tracker.Poll(now)
		missed += unseen
		if len(busy) > 0 {
			visit(p, busy)
		}
	}
	return missed
}

func (j *Job) refresh(now time.Time) (missed time.Duration) {
	j.job.Refresh()
	maps.DeleteFunc(j.trackers, func(p *target.Process, t *Tracker) bool {
		left := j.job.Member(p.PID) != p
		if left {
			t.Close()
		}
		return left
	})
	_, unseen := j.ledger.Read()
	missed, threads := unseen.Total(), 0
	for _, p := range j.job.Processes() {
		if j.trackers[p] == nil {
			j.trackers[p] = NewTracker(p)
			if !p.Migrant {
				missed += j.trackers[p].Total()
			}
		}
		threads += j.trackers[p].Threads()
	}
	// Looking for children reads a file for each thread, busy or not.
	j.nextRefresh = now.Add(max(minRefreshGap, 10*scanGapPerThread*time.Duration(threads)))
	if runtime.GOOS != "linux" { // there it lists the machine's processes
		j.nextRefresh = now.Add(min(max(minRefreshGap, 100*time.Since(now)), 5*minRefreshGap))
	}
	return missed
}
