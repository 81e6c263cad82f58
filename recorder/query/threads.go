package query

import (
	"cmp"
	"time"

	"xtop/recorder/internal/wire"
)

type threadKey struct {
	host     string
	pid, tid int
}

func (sel *selection) threadOf(lane uint32) threadKey {
	l := entry(sel.lanes, lane)
	return threadKey{sel.file.host, l.PID, l.TID}
}

func (k threadKey) process() threadKey { return threadKey{host: k.host, pid: k.pid} }

func (k threadKey) compare(other threadKey) int {
	return cmp.Or(cmp.Compare(k.host, other.host), cmp.Compare(k.pid, other.pid), cmp.Compare(k.tid, other.tid))
}

// ThreadTimes says how a thread spent the selected range. A TID of 0 stands for the brief threads of a process.
type ThreadTimes struct {
	Host                                  string
	PID, TID                              int
	Running, Runnable, Throttled, Blocked time.Duration
	Switches                              int64

	unlistedBlocked, unlistedRunnable time.Duration
}

// Wall returns the time for which the thread was seen.
func (t ThreadTimes) Wall() time.Duration { return t.Running + t.Runnable + t.Throttled + t.Blocked }

// Idle reports whether the thread did no more than a timer or a heartbeat would: it seldom wanted a core, and ran for
// under 0.2% of the time at most a dozen times a second. One that wakes more seldom may run ten times as long, as the
// threads of a pool do when they spin at their start.
func (t ThreadTimes) Idle() bool {
	wall := t.Wall()
	within := func(share time.Duration, wakes float64) bool {
		return share*t.Running < wall && float64(t.Switches) <= 1+wakes*wall.Seconds()
	}
	return 10*t.Blocked > 9*wall && (within(500, 12) || within(50, 4))
}

// add takes in the share of an interval that lies in c.
func (t *ThreadTimes) add(row *wire.ThreadTimes, c clip) {
	length := c.of(row.Time-int64(row.Length), row.Length)
	if length == 0 {
		return
	}
	share := float64(length) / (1000 * float64(row.Length))
	part := func(us uint64) time.Duration { return time.Duration(1000*share*float64(us) + 0.5) }
	running, runnable, throttled := part(row.Running), part(row.Runnable), part(row.Throttled)
	t.Running += running
	t.Runnable += runnable
	t.Throttled += throttled
	t.Blocked += max(0, time.Duration(length)-running-runnable-throttled)
	t.Switches += int64(share*float64(row.Switches) + 0.5)
	t.unlistedBlocked += part(row.UnlistedBlocked)
	t.unlistedRunnable += part(row.UnlistedRunnable)
}

// ThreadTimes returns the threads that the scheduler probes saw, by host, pid and tid.
func (s *Session) ThreadTimes(f Filter) []ThreadTimes {
	threads := map[threadKey]ThreadTimes{}
	s.visit(f, func(sel *selection) {
		wanted := sel.wantedLanes(false)
		sel.eachWeights(func(d *wire.Decoder, c clip) {
			for _, row := range wire.Get[wire.ThreadTimes](d, wire.TableThreadTimes) {
				key := sel.threadOf(row.Lane)
				t := threads[key]
				if t.add(&row, c); *entry(wanted, row.Lane) && t.Wall() > 0 {
					t.Host, t.PID, t.TID = key.host, key.pid, key.tid
					threads[key] = t
				}
			}
		})
	})
	return sortedBy(threads, func(a, b ThreadTimes) int {
		return threadKey{a.Host, a.PID, a.TID}.compare(threadKey{b.Host, b.PID, b.TID})
	})
}
