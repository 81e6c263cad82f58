package sched

import (
	"math"
	"time"
)

// What tracing costs the threads that switch. docs/performance.md has the measurement.
const (
	switchCost   = 800 * time.Nanosecond // a thread of the job leaves the CPU, is woken and returns
	strangerCost = 200 * time.Nanosecond // a switch between two others
)

const (
	// switchShare is the most of the budget that goes to following switches. Stacks get what is left.
	switchShare = 0.7
	// strangerShare times the budget is what the rest of the machine may lose, which is about xtop's whole budget.
	strangerShare = 3
	// usualBudget is a little over the default share. A larger one raises the limits below in proportion.
	usualBudget = 0.02
	// usualStacks is the most stacks a second for each busy core, which bounds xtop's own work and the recording.
	usualStacks = 150
	// burst is the time whose allowance can be spent at once.
	burst = 2 * time.Second
	// maxDuty is the most of the time that windows cover.
	maxDuty = 0.5
	// calmWindows is the number of windows in a row that must have been well within the budget before tracing is whole again.
	calmWindows = 3
)

// A load is what happened in a stretch of tracing.
type load struct {
	elapsed, ran        time.Duration // ran is the job's CPU time
	switches, strangers int64
	stacks              int64 // taken or denied
	stackTime           time.Duration
	taken               int64
	extra               int64 // other work of xtop's, counted in stacks
	overflowed          bool  // the kernel's table of threads is full
}

// A pacer keeps tracing within the budget.
type pacer struct {
	budget float64 // 0 for no limit
	cpus   int
	finest time.Duration

	// duty is the share of the time to trace: 1, or at most maxDuty.
	duty float64
	// spacing is the time of waiting that a stack stands for while tracing is on.
	spacing time.Duration
	stacks  float64 // that may be taken now

	slack     float64 // seconds of allowance for switches that are unspent
	stackCost float64 // seconds
	calm      int
}

func newPacer(budget float64, period time.Duration, cpus int) *pacer {
	p := &pacer{budget: budget, cpus: cpus, duty: 1, slack: burst.Seconds(), stackCost: 10e-6, stacks: math.MaxInt32}
	if budget > 0 {
		p.finest = time.Duration(float64(period) / p.scale())
		p.spacing, p.stacks = p.finest, usualStacks*p.scale()*burst.Seconds()
	}
	return p
}

func (p *pacer) scale() float64 { return max(1, p.budget/usualBudget) }

// observe adjusts the duty and the spacing.
func (p *pacer) observe(l load) {
	seconds := l.elapsed.Seconds()
	if p.budget == 0 || seconds <= 0 {
		if l.overflowed {
			p.duty = maxDuty
		}
		return
	}
	// A job that mostly waits is slowed by far less than its CPU time suggests.
	cores := max(l.ran.Seconds()/seconds, 0.5)
	own := float64(l.switches) * switchCost.Seconds() / (p.budget * cores * seconds)
	others := float64(l.strangers) * strangerCost.Seconds() / (strangerShare * p.budget * float64(p.cpus) * seconds)
	// pressure is 1 where following all switches takes their whole share.
	pressure := max(own/switchShare, others)
	if l.overflowed {
		pressure = max(pressure, 2*burst.Seconds()/seconds)
	}
	covered := seconds / p.duty
	left := max(1-switchShare, 1-own*p.duty)
	p.paceSwitches(pressure, seconds)
	if l.taken > 0 {
		p.stackCost += (l.stackTime.Seconds()/float64(l.taken) - p.stackCost) * min(0.5, float64(l.taken)/50)
	}
	p.paceStacks(l, covered, min(left*p.budget*cores/p.stackCost, usualStacks*p.scale()*max(1, cores)))
}

func (p *pacer) paceSwitches(pressure, seconds float64) {
	if p.duty == 1 {
		if p.slack = min(p.slack+(1-pressure)*seconds, burst.Seconds()); p.slack >= 0 {
			return
		}
		p.calm = 0
	}
	if p.calm++; pressure > 0.7 {
		p.calm = 0
	}
	if p.duty = min(maxDuty, 1/max(pressure, 1)); p.calm >= calmWindows {
		p.duty, p.slack = 1, burst.Seconds()/2
	}
}

// paceStacks spaces stacks more widely once half of a burst has been spent, and less when there is room again.
func (p *pacer) paceStacks(l load, seconds, rate float64) {
	most := rate * burst.Seconds()
	p.stacks = max(0, min(most, p.stacks+rate*seconds-float64(l.taken+l.extra)))
	switch excess := float64(l.stacks+l.extra) / (rate * seconds); {
	case excess > 1 && p.stacks < most/2:
		p.spacing = min(time.Duration(float64(p.spacing)*min(1.2*excess, 8)), time.Minute)
	case excess < 0.5:
		p.spacing = max(p.finest, time.Duration(float64(p.spacing)*0.7))
	}
}
