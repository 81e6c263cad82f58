package perf

import (
	"fmt"
	"maps"
	"math"
	"time"

	"xtop/internal/target"
	"xtop/probes/cpu/internal/collect"
	"xtop/probes/cpu/internal/cputime"
	"xtop/recorder"
)

const (
	tick = 10 * time.Millisecond // the coarsest that the kernel counts CPU time in
	// An account that has balanced for this much CPU time starts again, so that a later shortfall stands out.
	accountLife = 30 * time.Second
	// The status reports unsampled kernel time from this share on, once this much CPU time has been seen.
	notablePercent = 5
	notableTime    = 300 * time.Millisecond
)

// accounts compare samples with the CPU time that the kernel has counted. Perf events miss time without a word:
// that in the kernel, for an unprivileged user, and that of threads that end within their first period.
type accounts struct {
	processes    map[*target.Process]*account
	sampled      map[int]int64 // by pid, since the last settlement
	lost         int64         // in full rings, since the last settlement
	user, kernel time.Duration // of the whole job
	percent      int           // of kernel time, as last reported
}

type account struct {
	user, kernel time.Duration // the clocks as last read
	due, sampled time.Duration
}

func (s *source) openAccounts() {
	s.accounts = accounts{processes: map[*target.Process]*account{}, sampled: map[int]int64{}}
	for _, p := range s.Job.Processes() {
		user, kernel, _ := cputime.Split(p)
		s.accounts.processes[p] = &account{user: user, kernel: kernel}
	}
	s.reportStatus()
}

func (s *source) settleAccounts() {
	all := &s.accounts
	maps.DeleteFunc(all.processes, func(p *target.Process, _ *account) bool { return s.Job.Member(p.PID) != p })
	for _, p := range s.Job.Processes() {
		user, kernel, err := cputime.Split(p)
		if err != nil {
			continue
		}
		a := all.processes[p]
		if a == nil {
			a = &account{}
			all.processes[p] = a
		}
		all.user += user - a.user
		all.kernel += kernel - a.kernel
		a.due += user - a.user
		if !s.userOnly {
			a.due += kernel - a.kernel
		}
		a.user, a.kernel = user, kernel
		a.sampled += time.Duration(all.sampled[p.PID]) * s.Period
		if all.lost > 0 {
			a.due, a.sampled = 0, 0 // whose samples were lost is unknown, and they are counted already
		}
		s.Lose(collect.LostUnseen, int64(a.shortfall(s.Period)/s.Period))
	}
	clear(all.sampled)
	all.lost = 0
	s.reportStatus()
}

// shortfall returns the CPU time that has no samples, once chance cannot explain it, and starts the account again.
func (a *account) shortfall(period time.Duration) time.Duration {
	missing := a.due - a.sampled
	chance := a.due/10 + time.Duration(4*math.Sqrt(float64(a.due)*float64(period+tick)))
	if missing > chance || a.due > accountLife {
		a.due, a.sampled = 0, 0
	}
	if missing > chance {
		return missing
	}
	return 0
}

func (s *source) reportStatus() {
	detail := fmt.Sprintf("%d Hz, perf", s.Hz)
	if !s.userOnly {
		s.Status(recorder.ProbeOK, detail, "", "")
		return
	}
	detail += ", user code only"
	all := &s.accounts
	if total := all.user + all.kernel; total >= notableTime {
		if percent := int(100 * all.kernel / total); max(percent-all.percent, all.percent-percent) >= notablePercent {
			all.percent = percent
		}
	}
	if all.percent < notablePercent {
		s.Status(recorder.ProbeOK, detail, "", "")
		return
	}
	cause := fmt.Sprintf("about %d%% of the job's CPU time is in the kernel and has no samples (perf_event_paranoid is %s)",
		all.percent, collect.Setting("perf_event_paranoid"))
	s.Status(recorder.ProbeDegraded, detail, cause, collect.TrySudo(s.Job.Root))
}
