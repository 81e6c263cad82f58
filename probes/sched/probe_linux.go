package sched

import (
	"context"
	"time"

	"xtop/probes/internal/capture"
	"xtop/recorder"
)

const (
	// lease is how long tracing goes on without word from xtop.
	lease = 2 * time.Second
	// youngCost is the work for one of a program's first stacks, counted in later ones.
	youngCost = 8
)

// A follower takes the records of the kernel's programs: the tracer, or else the windows.
type follower interface {
	began(identity, *openWait)
	// openWait returns nil for a wait that is of no interest.
	openWait(id identity, since recorder.Time) *openWait
	ended(*ended)
	died(*died)
}

// tracing is the part of a probe that needs eBPF.
type tracing struct {
	interpreter interpreter

	kernel  *kernel // nil without eBPF
	refusal error   // why
	fail    context.CancelCauseFunc
	failure error

	tracer   *tracer
	windows  *windows // beside a counter, with eBPF
	follower follower

	extra   int64
	leaving bool // the tracer has been stopped, and the ring is being emptied for it
}

func (p *probe) captured(c *capture.Capture) {
	if c.Process.Young() {
		p.extra += youngCost
	}
	note := noteOf(c)
	p.follower.began(note.ID, p.interpreter.begin(c, &note))
}

func (p *probe) record(kind uint32, record []byte) {
	switch kind {
	case kindWoken:
		var r woken
		if capture.Decode(record, &r) != nil {
			if w := p.follower.openWait(r.ID, r.Since); w != nil {
				p.interpreter.wake(w, &r)
			}
		}
	case kindEnded:
		var r ended
		if capture.Decode(record, &r) != nil {
			p.follower.ended(&r)
		}
	case kindDied:
		var r died
		if capture.Decode(record, &r) != nil {
			p.follower.died(&r)
		}
	}
}

// trace starts to follow every switch.
func (p *probe) trace() error {
	p.kernel.allow(p.pacer.spacing, int64(p.pacer.stacks))
	p.kernel.set("usual_wait", time.Duration(0))
	if err := p.kernel.start(lease); err != nil {
		return err
	}
	p.tracer, p.counter, p.windows = newTracer(p.kernel, p.out, p.look, p.held() != 0), nil, nil
	p.follower, p.polled = p.tracer, p.kernel.epoch
	p.from, p.until = p.kernel.epoch, p.kernel.epoch.Add(pollInterval)
	p.report()
	return nil
}

// planWindows puts windows of tracing beside a new counter.
func (p *probe) planWindows() {
	p.tracer, p.counter.windows = nil, p.kernel != nil
	if p.kernel != nil {
		p.windows = &windows{kernel: p.kernel, out: p.out, counter: p.counter, weight: 1, waits: map[identity]*openWait{}}
		p.windows.opens = p.until // by then it is known which threads are quick
		p.windows.closes = p.until.Add(max(shortestWindow, time.Duration(p.pacer.duty*float64(interval))))
		p.follower = p.windows
		p.kernel.set("old_before", recorder.Time(0))
		// Windows are for quick threads, and each would otherwise begin with dozens of their stacks.
		p.kernel.set("usual_wait", quickWait)
	}
}

// step does what is due, and returns the time until the next thing is.
func (p *probe) step() time.Duration {
	if p.tracer != nil {
		return untilStep(p.stepTracer())
	}
	return untilStep(p.stepCounter())
}

func (p *probe) stepTracer() recorder.Time {
	now := recorder.Now()
	switch {
	case p.leaving:
		p.leaving = false
		p.finish()
		p.count(now)
		return now
	case p.kernel.lapsed():
		p.kernel.stop()
		p.collector.Lose("stretches in which xtop had stalled, and waits were not followed", 1)
		p.leaving = true
		return now
	case !p.tracer.listed:
		p.tracer.poll(now, p.pacer.spacing)
	case now >= p.nextPoll().Add(-pollInterval/10):
		p.extra, p.tracer.extra = p.extra+p.tracer.extra, 0
		if p.pace(p.polled, now); p.pacer.duty < 1 {
			p.kernel.stop()
			p.leaving = true
			return now
		}
		p.polled = now
		p.kernel.set("lease", now.Add(lease))
		p.tracer.poll(now, p.pacer.spacing)
		if now >= p.until.Add(-pollInterval/2) {
			p.tracer.closeInterval(now, false)
			p.closeInterval(now, len(p.tracer.threads), p.kernel.readLatencies())
		}
	}
	return p.nextPoll()
}

// stepWindows returns when the next step is due, given that the counter's is at next.
func (p *probe) stepWindows(now, next recorder.Time) recorder.Time {
	ws := p.windows
	switch {
	case ws == nil:
		return next
	case p.kernel.tracing() && now >= ws.closes:
		p.kernel.stop()
		p.pace(p.kernel.epoch, p.kernel.stopped)
		ws.plan(p.kernel.epoch, p.pacer.duty)
		return now // for what the window has left in the ring
	case p.kernel.tracing():
		return min(next, ws.closes)
	case p.pacer.duty == 1:
		p.closeCounted(now)
		p.check(p.trace())
		return now
	case now >= ws.opens:
		p.check(ws.open(p.pacer.duty))
		return min(next, ws.closes)
	}
	return min(next, ws.opens)
}

func (p *probe) addLatencies(counted map[int]*recorder.Calls) {
	if p.windows != nil {
		p.windows.addLatencies(counted)
	}
}

// check ends the run if the programs could not be attached again.
func (p *probe) check(err error) {
	if err != nil {
		p.failure = err
		p.fail(err)
	}
}

func (p *probe) pace(from, to recorder.Time) {
	w := p.kernel.readWork()
	p.pacer.observe(load{
		elapsed: to.Sub(from), ran: w.Ran, switches: w.Switches, strangers: w.Strangers,
		stacks: w.Stacks + w.Denied, taken: w.Stacks, stackTime: w.StackTime, extra: p.extra, overflowed: w.Untracked > 0,
	})
	p.extra = 0
	// In a window, stacks stand closer by as much as the window is shorter than the time that it stands for.
	p.kernel.allow(time.Duration(float64(p.pacer.spacing)*p.pacer.duty), int64(p.pacer.stacks))
}

// finish closes the last interval. The kernel has stopped tracing.
func (p *probe) finish() {
	if p.tracer == nil {
		p.closeCounted(recorder.Now())
		return
	}
	p.tracer.poll(p.kernel.stopped, p.pacer.spacing)
	p.tracer.closeInterval(p.kernel.stopped, true)
	p.closeInterval(p.kernel.stopped, 0, p.kernel.readLatencies())
}
