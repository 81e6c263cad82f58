package sched

import (
	"math"
	"time"

	"xtop/recorder"
)

const (
	// shortestWindow is long against the time that attaching takes.
	shortestWindow = 20 * time.Millisecond
	quickWait      = 100 * time.Microsecond
)

// windows trace for a part of the time. Their waits are samples for a counter, which has the totals.
type windows struct {
	kernel  *kernel
	out     *output
	counter *counter

	weight        int           // the time that the last window stands for, over its length
	opens, closes recorder.Time // of the next window, or the present one
	waits         map[identity]*openWait
}

// plan sets the window after one that began at last.
func (ws *windows) plan(last recorder.Time, duty float64) {
	length := max(shortestWindow, time.Duration(duty*float64(interval)))
	// The odd period keeps windows out of step with work that comes once a second.
	ws.opens = last.Add(time.Duration(1.013 * float64(length) / duty))
	ws.closes = ws.opens.Add(length)
}

func (ws *windows) open(duty float64) error {
	clear(ws.waits)
	ws.weight = int(math.Round(1 / duty))
	length := ws.closes.Sub(ws.opens)
	err := ws.kernel.start(length)
	ws.closes = ws.kernel.epoch.Add(length)
	return err
}

func (ws *windows) began(id identity, w *openWait) { ws.waits[id] = w }

func (ws *windows) openWait(id identity, since recorder.Time) *openWait {
	if w := ws.waits[id]; w != nil && w.since == since {
		return w
	}
	return nil
}

func (ws *windows) ended(e *ended) {
	w := ws.openWait(e.ID, e.Wait.Since)
	if w == nil {
		return
	}
	delete(ws.waits, e.ID)
	piece := w.last(e)
	piece.Weight = int(e.Wait.Weight) * ws.weight
	if !ws.counter.isQuick(e.ID.files()) {
		piece.Time, piece.Blocked, piece.Waker = piece.Time.Add(piece.Blocked), 0, recorder.Actor{}
	}
	ws.out.wait(&piece)
	ws.out.consider(&piece, piece.Runnable)
}

// died counts the threads that live too briefly for the counter to find them.
func (ws *windows) died(d *died) {
	id := d.Thread.ID
	delete(ws.waits, id)
	if ws.counter.threads[id.files()] != nil || id.Born <= d.Thread.Epoch {
		return
	}
	life := ledger{from: id.Born}
	times := life.close(id.files(), d.Thread.at(d.Time), d.Time)
	times.UnlistedBlocked, times.UnlistedRunnable = times.Blocked, times.Runnable+times.Throttled
	ws.out.addBrief(times, ws.weight)
}

// addLatencies gives the counter's counts the durations that the windows measured.
func (ws *windows) addLatencies(counted map[int]*recorder.Calls) {
	for pid, measured := range ws.kernel.readLatencies() {
		if calls := counted[pid]; calls != nil && calls.Count >= measured.Count {
			calls.Buckets = measured.Buckets
		} else {
			measured.Count, measured.Total = measured.Count*int64(ws.weight), measured.Total*time.Duration(ws.weight)
			counted[pid] = measured
		}
	}
	for _, calls := range counted {
		calls.Estimated = true
	}
}
