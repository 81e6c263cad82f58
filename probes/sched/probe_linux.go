package sched

import (
	"context"
	"time"

	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

const (
	pollInterval = 200 * time.Millisecond
	// interval is the time that a row of a thread's times covers. It grows by intervalPerThread in a job of thousands.
	interval          = time.Second
	intervalPerThread = 2 * time.Millisecond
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

// A probe runs either a tracer or a counter, and changes between them as the budget demands. One goroutine uses it.
type probe struct {
	config      Config
	period      time.Duration
	collector   *collect.Collector
	out         *output
	look        *onlooker
	interpreter interpreter
	pacer       *pacer

	kernel  *kernel // nil without eBPF
	refusal error   // why
	fail    context.CancelCauseFunc
	failure error

	tracer   *tracer
	counter  *counter
	windows  *windows // beside a counter, with eBPF
	follower follower

	from, until recorder.Time // of the interval
	polled      recorder.Time
	extra       int64
	leaving     bool // the tracer has been stopped, and the ring is being emptied for it
	statuses    map[string]recorder.ProbeStatus
}

func (p *probe) started() {
	if p.config.Started != nil {
		p.config.Started()
	}
}

func (p *probe) held() int {
	if p.config.Held != nil && p.config.Held() {
		return p.config.Job.Root.PID
	}
	return 0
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

// count starts to read the kernel's counters.
func (p *probe) count(now recorder.Time) {
	p.tracer, p.counter = nil, newCounter(p.out, p.look, p.period, p.pacer.scale(), p.kernel != nil)
	p.from, p.until, p.polled = now, now.Add(pollInterval), now
	if p.kernel != nil {
		p.windows = &windows{kernel: p.kernel, out: p.out, counter: p.counter, weight: 1, waits: map[identity]*openWait{}}
		p.windows.opens = p.until // by then it is known which threads are quick
		p.windows.closes = p.until.Add(max(shortestWindow, time.Duration(p.pacer.duty*float64(interval))))
		p.follower = p.windows
		p.kernel.set("old_before", recorder.Time(0))
		// Windows are for quick threads, and each would otherwise begin with dozens of their stacks.
		p.kernel.set("usual_wait", quickWait)
	}
	p.counter.discover(true, p.held())
	p.report()
}

// step does what is due, and returns the time until the next thing is.
func (p *probe) step() time.Duration {
	var next recorder.Time
	if p.tracer != nil {
		next = p.stepTracer()
	} else {
		next = p.stepCounter()
	}
	return max(time.Millisecond, next.Sub(recorder.Now()))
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

// nextPoll falls in with the reading of the rings.
func (p *probe) nextPoll() recorder.Time { return capture.NextRead(p.polled.Add(pollInterval / 4)) }

func (p *probe) stepCounter() recorder.Time {
	now := recorder.Now()
	if now >= p.until.Add(-time.Millisecond) {
		p.closeCounted(now)
		p.counter.discover(true, p.held())
	} else if now >= p.nextPoll().Add(-pollInterval/10) || len(p.counter.threads) == 0 {
		p.polled = now
		p.counter.discover(false, p.held())
	}
	next := min(p.counter.poll(false), p.until, p.nextPoll())
	if len(p.counter.threads) == 0 { // a held command is about to begin
		next = min(next, now.Add(p.period))
	}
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

func (p *probe) closeCounted(now recorder.Time) {
	latencies := p.counter.closeInterval(now.Sub(p.from))
	if p.windows != nil {
		p.windows.addLatencies(latencies)
	}
	p.polled = now
	p.closeInterval(now, len(p.counter.threads), latencies)
}

func (p *probe) closeInterval(now recorder.Time, threads int, latencies map[int]*recorder.Calls) {
	p.out.closeInterval(p.from, now, latencies)
	p.from, p.until = now, capture.NextRead(now.Add(max(interval, time.Duration(threads)*intervalPerThread)-pollInterval/2))
	p.report()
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
