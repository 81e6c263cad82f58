//go:build unix

package stop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/cpu/internal/cputime"
	"xtop/probes/internal/alarm"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

const (
	lostRefused = "threads could not be stopped"
	forgetAfter = 30 // sweeps without a sample of a thread
)

type source struct {
	*collect.Collector
	busy   *cputime.Job
	pace   pace
	missed map[string]time.Duration // CPU time without samples, by reason

	reaches map[int]*reach // by tid
	refusal error          // the last since the sweep
	capture capture

	alarm    *alarm.Alarm
	nextPoll time.Time
	due      []dueThread // still to be sampled after the last poll
}

type dueThread struct {
	member *target.Process
	*cputime.Thread
	stops int // that will halt the thread after this poll
}

// Check reports whether p's threads may be stopped, or those of any process of ours when p is nil.
func Check(p *target.Process) error {
	if p != nil {
		return p.CanStop()
	}
	return target.CheckStops()
}

// Open starts counting the job's CPU time.
func Open(c *collect.Collector) (collect.Source, error) {
	if err := Check(c.Job.Leader()); err != nil {
		return nil, err
	}
	timer, err := alarm.New()
	if err != nil {
		return nil, err
	}
	s := &source{
		Collector: c, busy: cputime.NewJob(c.Job), pace: pace{asked: c.Period, budget: c.Budget},
		missed: map[string]time.Duration{}, reaches: map[int]*reach{}, alarm: timer,
	}
	s.reportStatus()
	return s, nil
}

func (s *source) Close() {
	s.alarm.Close()
	s.busy.Close()
}

func (s *source) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.alarm.Interrupt)()
	target.StopEach(func() *target.Visit {
		for ctx.Err() == nil {
			if len(s.due) == 0 {
				s.poll()
				continue
			}
			next := s.due[len(s.due)-1]
			s.due = s.due[:len(s.due)-1]
			if visit := s.sample(next); visit != nil {
				return visit
			}
		}
		return nil
	})
	s.sweep()
	return nil
}

// poll waits for the next beat, and lists the threads that are owed a sample.
func (s *source) poll() {
	if s.SweepDue() {
		s.sweep()
	}
	s.alarm.SleepUntil(s.nextPoll)
	// A stop delays its thread, so a steady beat could fall into step with the thread's work.
	period := s.pace.period()
	s.nextPoll = time.Now().Add(period*3/4 + rand.N(period/2))
	s.missed[collect.LostUnseen] += s.busy.Poll(func(p *target.Process, threads []*cputime.Thread) {
		first := len(s.due)
		for _, t := range threads {
			if t.Owed >= period/2 {
				s.due = append(s.due, dueThread{p, t, 1})
			}
		}
		for i := first; i < len(s.due) && target.StopsWholeProcess; i++ {
			s.due[i].stops = len(s.due) - first
		}
	})
}

// sample returns the stop that samples a thread, or nil unless that is running. The sample stands for all its CPU
// time since the last one.
func (s *source) sample(due dueThread) *target.Visit {
	member, t := due.member, due.Thread
	stat, err := t.Stat()
	if err != nil || stat.State != 'R' {
		return nil
	}
	if known := s.Known(member.PID); known != nil && known.Target != nil && known.Target != member {
		s.Forked(member.PID, stat.PPID) // the pid has a new owner
	}
	p := s.Prepare(member.PID)
	if p.Target == nil {
		return nil
	}
	r := s.reaches[t.TID]
	if r == nil {
		r = &reach{bytes: minCopy}
		s.reaches[t.TID] = r
	}
	r.idle = 0
	var stalled time.Duration
	interpreter, asked := p.Stacks.Python(), time.Now()
	return &target.Visit{
		Process: p.Target, TID: t.TID,
		While: func(stopped *target.Stopped) (err error) {
			stalled, err = s.capture.take(p, interpreter, stopped, r, asked)
			return err
		},
		Done: func(err error) {
			if err != nil {
				s.miss(t, err)
				return
			}
			s.pace.add(stalled*time.Duration(due.stops), t.Owed)
			s.Name(p, t.TID, []byte(stat.Name), s.capture.input.Time)
			s.Emit(p, t.Owed, &s.capture.input, s.capture.resolve(p, r))
			t.Owed = 0
		},
	}
}

// miss accounts for a stop that failed.
func (s *source) miss(t *cputime.Thread, err error) {
	if (errors.Is(err, target.ErrGone) || errors.Is(err, target.ErrUnresponsive)) && t.Owed < 2*slowest {
		return // the next try may work, and will stand for this time too
	}
	s.missed[lostRefused] += t.Owed
	if t.Owed = 0; !errors.Is(err, target.ErrHeld) {
		s.refusal = err
	}
}

func (s *source) sweep() {
	for reason, missed := range s.missed {
		period := s.pace.period()
		s.Lose(reason, int64(missed/period))
		s.missed[reason] = missed % period
	}
	s.reportStatus()
	s.refusal = nil
	s.Sweep()
	maps.DeleteFunc(s.reaches, func(_ int, r *reach) bool {
		r.idle++
		return r.idle > forgetAfter
	})
}

func (s *source) reportStatus() {
	hz := s.pace.shownHz(s.Hz)
	detail := fmt.Sprintf("%d Hz, stopping threads", hz)
	why, remedy := "", ""
	if s.PassedOver != nil {
		why, remedy = fault.Split(s.PassedOver)
		why = ", because " + why
	}
	switch {
	case s.refusal != nil:
		cause, remedy := fault.Split(s.refusal)
		s.Status(recorder.ProbeDegraded, detail, cause, remedy)
	case hz < s.Hz && s.pace.period() > s.Period:
		cause := fmt.Sprintf("the rate is below %d Hz to keep to the budget of %.3g%%: each sample stops its thread%s", s.Hz, 100*s.Budget, why)
		s.Status(recorder.ProbeDegraded, detail, cause, cmp.Or(remedy, "Raise --budget"))
	case hz < s.Hz:
		cause := fmt.Sprintf("xtop cannot reach %d Hz on this many threads or this busy a machine: each sample stops its thread%s", s.Hz, why)
		s.Status(recorder.ProbeDegraded, detail, cause, remedy)
	case s.PassedOver != nil:
		s.Status(recorder.ProbeDegraded, detail, "each sample stops its thread, and short-lived threads and processes are missed"+why, remedy)
	default:
		s.Status(recorder.ProbeOK, detail, "", "")
	}
}
