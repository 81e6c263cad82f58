//go:build unix

package sched

import (
	"time"

	"xtop/recorder"
)

var runQueue = recorder.Operation{Kind: recorder.CallRunQueue, Name: "run queue"}

// An output emits the events of the probes that were asked for.
type output struct {
	sink          recorder.Sink
	waits, queues bool
	root          int

	brief   map[int]*recorder.ThreadTimes // by pid, in this interval
	slowest recorder.SlowCall             // likewise
	bar     time.Duration                 // a case must be slower than this to be kept
}

// wait may keep the stack's frames until the interval's end.
func (o *output) wait(w *recorder.Wait) {
	if o.waits && w.Blocked+w.Runnable > 0 {
		o.sink.Emit(w)
	}
}

// consider keeps a wait that has ended if it is the slowest for a core in the interval.
func (o *output) consider(w *recorder.Wait, latency time.Duration) {
	if latency <= max(o.bar, o.slowest.Duration) || len(w.Stack.Frames) == 0 {
		return
	}
	o.slowest = recorder.SlowCall{
		Operation: runQueue, Time: w.Time.Add(w.Blocked + w.Runnable), PID: w.PID, TID: w.TID, Duration: latency, Stack: w.Stack,
	}
	switch {
	case w.Throttled:
		o.slowest.Note = "throttled by its cgroup"
	case w.Holder.Name != "":
		o.slowest.Note = "core held by " + w.Holder.Name
	}
}

func (o *output) name(t threadFiles, name string) {
	o.sink.Emit(&recorder.Thread{PID: t.pid, TID: t.tid, Name: name})
}

type totals struct {
	Running, Runnable, Throttled      time.Duration
	Switches                          int64
	UnlistedBlocked, UnlistedRunnable time.Duration
}

// A ledger turns a thread's running totals into intervals. A total may be read too high or too low for a moment, so it
// counts what it has emitted, and makes up the difference later.
type ledger struct {
	from    recorder.Time
	emitted totals
}

func (l *ledger) close(t threadFiles, sum totals, now recorder.Time) recorder.ThreadTimes {
	left := max(0, now.Sub(l.from))
	take := func(total time.Duration, emitted *time.Duration, most time.Duration) time.Duration {
		d := min(max(0, total-*emitted), most)
		*emitted += d
		return d
	}
	times := recorder.ThreadTimes{Time: max(now, l.from), PID: t.pid, TID: t.tid, Switches: max(0, sum.Switches-l.emitted.Switches)}
	times.Running = take(sum.Running, &l.emitted.Running, left)
	times.Runnable = take(sum.Runnable, &l.emitted.Runnable, left-times.Running)
	times.Throttled = take(sum.Throttled, &l.emitted.Throttled, left-times.Running-times.Runnable)
	times.Blocked = left - times.Running - times.Runnable - times.Throttled
	times.UnlistedBlocked = take(sum.UnlistedBlocked, &l.emitted.UnlistedBlocked, time.Hour)
	times.UnlistedRunnable = take(sum.UnlistedRunnable, &l.emitted.UnlistedRunnable, time.Hour)
	l.emitted.Switches += times.Switches
	l.from = times.Time
	return times
}

func (o *output) times(t recorder.ThreadTimes) {
	if t.Running+t.Runnable+t.Throttled+t.Blocked > 0 {
		o.sink.Emit(&t)
	}
}

// addBrief adds the whole life of a thread, weight times over, to those of its process that have no rows of their own.
func (o *output) addBrief(t recorder.ThreadTimes, weight int) {
	sum, n := o.brief[t.PID], time.Duration(weight)
	if sum == nil {
		sum = &recorder.ThreadTimes{PID: t.PID}
		o.brief[t.PID] = sum
	}
	sum.Running += n * t.Running
	sum.Runnable += n * t.Runnable
	sum.Throttled += n * t.Throttled
	sum.Blocked += n * t.Blocked
	sum.Switches += int64(weight) * t.Switches
	sum.UnlistedBlocked += n * t.UnlistedBlocked
	sum.UnlistedRunnable += n * t.UnlistedRunnable
}

// closeInterval emits what was gathered between from and now.
func (o *output) closeInterval(from, now recorder.Time, latencies map[int]*recorder.Calls) {
	for _, sum := range o.brief {
		o.splitBrief(sum, now.Sub(from), now)
	}
	clear(o.brief)
	if !o.queues {
		return
	}
	for pid, calls := range latencies {
		if calls.Operation, calls.Time, calls.PID = runQueue, now, pid; pid == 0 {
			calls.PID = o.root
		}
		o.sink.Emit(calls)
	}
	if o.slowest.Duration > 0 {
		o.sink.Emit(&o.slowest)
	}
	o.bar, o.slowest = max(o.slowest.Duration, o.bar)*4/5, recorder.SlowCall{}
}

// splitBrief emits threads that overlapped as several rows, since none may be longer than its interval.
func (o *output) splitBrief(sum *recorder.ThreadTimes, interval time.Duration, now recorder.Time) {
	rows := 1 + (sum.Running+sum.Runnable+sum.Throttled+sum.Blocked)/max(interval, time.Millisecond)
	switches := sum.Switches
	for range rows {
		o.times(recorder.ThreadTimes{
			Time: now, PID: sum.PID, Running: sum.Running / rows, Runnable: sum.Runnable / rows, Throttled: sum.Throttled / rows,
			Blocked: sum.Blocked / rows, Switches: switches,
			UnlistedBlocked: sum.UnlistedBlocked / rows, UnlistedRunnable: sum.UnlistedRunnable / rows,
		})
		switches = 0
	}
}
