package latency

import (
	"time"

	"github.com/cilium/ebpf"

	"xtop/internal/target"
	"xtop/recorder"
)

// A ledger follows the kernel's own counts of a probe's first operations. Those of a process that has ended are in the
// object's map "ended", by pid.
type ledger struct {
	job   *target.Job
	read  func(*target.Process) ([]recorder.Calls, error)
	ended *ebpf.Map
	began time.Time
	// booked is how far each count has been passed on. A process that has none was born since the last reading.
	booked map[counter]int64
}

const exactOps = 2 // as many as a value of "ended" holds

// gains returns what the counts have gained since they were last booked.
func (l *ledger) gains() map[counter]int64 {
	pids := map[uint32]bool{}
	for _, p := range l.job.Processes() {
		pids[uint32(p.PID)] = true
	}
	for key := range l.booked {
		pids[key.pid] = true
	}
	var pid uint32
	for err := l.ended.NextKey(nil, &pid); err == nil; err = l.ended.NextKey(pid, &pid) {
		pids[pid] = true
	}
	gains, booked := map[counter]int64{}, map[counter]int64{}
	for pid := range pids {
		totals, p := l.totals(pid)
		for op, total := range totals {
			key := counter{pid, uint16(op)}
			before, known := l.booked[key]
			if !known && p != nil && (l.booked == nil || l.job.Cgroup != nil && p.Started().Before(l.began)) {
				before = total // its past is not the job's
			}
			if total > before {
				gains[key] = total - before
			}
			if p != nil {
				booked[key] = max(total, before)
			}
		}
	}
	l.booked = booked
	return gains
}

// totals returns the counts of a pid, with its process unless that has ended. They are 0 if they are not the job's.
func (l *ledger) totals(pid uint32) (totals [exactOps]int64, _ *target.Process) {
	p := l.job.Member(int(pid))
	if p == nil {
		var err error
		if p, err = target.Open(int(pid)); err != nil || !p.Alive() {
			return l.final(pid), nil
		} else if l.job.Cgroup != nil { // it has left
			_ = l.ended.Delete(pid)
			return totals, nil
		}
	}
	calls, err := l.read(p)
	if err != nil {
		return l.final(pid), nil
	}
	for op := range totals {
		totals[op] = calls[op].Count
	}
	return totals, p
}

func (l *ledger) final(pid uint32) (totals [exactOps]int64) {
	_ = l.ended.LookupAndDelete(pid, &totals) // it may have been taken already
	return totals
}

// settle returns an interval's counts. Without windows they are those that were sampled. Where the sample is ahead of
// the kernel's count, which was read a moment earlier or not at all, the next interval gets that much less.
func (l *ledger) settle(gains, sampled map[counter]int64, windowed bool) map[counter]int64 {
	counts := map[counter]int64{}
	if windowed {
		counts = gains
	}
	for key, n := range sampled {
		if n > gains[key] {
			l.booked[key] += n - gains[key]
		}
		counts[key] = max(counts[key], n)
	}
	return counts
}
