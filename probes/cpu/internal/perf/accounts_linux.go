package perf

import (
	"fmt"
	"math"
	"time"

	"xtop/probes/cpu/internal/cputime"
	"xtop/probes/internal/collect"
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
// that in the kernel, for an unprivileged user, and that of threads and processes that end within their first period.
type accounts struct {
	ledger *cputime.Ledger
	account
	used    cputime.Usage // since the start
	percent int           // of kernel time, as last reported
}

// An account holds the CPU time that should have samples, and that which has them or is counted as lost.
type account struct{ due, sampled time.Duration }

func (s *source) openAccounts() {
	s.accounts.ledger = cputime.NewLedger(s.Job)
	s.reportStatus()
}

func (s *source) settleAccounts() {
	a := &s.accounts
	seen, unseen := a.ledger.Read()
	used := seen.Plus(unseen)
	a.used = a.used.Plus(used)
	if a.due += used.User; !s.userOnly {
		a.due += used.Kernel
	}
	if a.isShort(s.Period) {
		s.askForLosses()
	}
	s.Lose(collect.LostUnseen, int64(a.shortfall(s.Period)/s.Period))
	s.reportStatus()
}

// isShort reports whether more samples are missing than chance can explain.
func (a *account) isShort(period time.Duration) bool {
	return a.due-a.sampled > a.due/10+time.Duration(4*math.Sqrt(float64(a.due)*float64(period+tick)))
}

// shortfall returns the CPU time that has no samples, once the account is short, and starts it again.
func (a *account) shortfall(period time.Duration) (missing time.Duration) {
	if a.isShort(period) {
		missing = a.due - a.sampled
	}
	if missing > 0 || a.due > accountLife {
		a.due, a.sampled = 0, 0
	}
	return missing
}

func (s *source) reportStatus() {
	detail := fmt.Sprintf("%d Hz, perf", s.Hz)
	if !s.userOnly {
		s.Status(recorder.ProbeOK, detail, "", "")
		return
	}
	detail += ", user code only"
	all := &s.accounts
	if total := all.used.Total(); total >= notableTime {
		if percent := int(100 * all.used.Kernel / total); max(percent-all.percent, all.percent-percent) >= notablePercent {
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
