package latency

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"

	"xtop/internal/format"
	"xtop/probes/internal/capture"
	"xtop/recorder"
)

// Time passes in intervals. A probe that fits its budget runs through all of each. Otherwise it opens one window in
// each, awaits the ends of what began in it for a while, and is detached for the rest: on a busy tracepoint even a
// program that returns at once costs too much.
const (
	firstInterval  = 400 * time.Millisecond
	interval       = time.Second
	shortestWindow = time.Millisecond
	tailWindows    = 2
	// settling is the time that a program has to finish with the table it chose.
	settling = 2 * time.Millisecond
	// watching is how often the cost is read while it may get out of hand.
	watching = 40 * time.Millisecond
)

type windows struct {
	*reader
	pacer    *Pacer
	switches Switches
	ledger   *ledger // nil unless the probe has Counts
	err      error

	begins, ends io.Closer
	load         Load
	began        recorder.Time // of the whole run
	from, until  recorder.Time // of the interval
	window       time.Duration // 0 while the probe runs all the time
	opens        recorder.Time // the window
	open         bool          // it has been opened
	observed     recorder.Time
	finished     *finished // the last interval, until its table is read
	shownShare   float64
	shownAt      recorder.Time
	hadWindows   bool
}

type finished struct {
	table uint32
	end   recorder.Time
	scale float64
	used  bool
	// gains are the ledger's, and windowed says that they are needed.
	gains    map[counter]int64
	windowed bool
}

func (w *windows) start() error {
	w.began = recorder.Now()
	w.load.Read(w.collector.Job, w.began)
	w.observed = w.began
	if w.ledger != nil {
		w.ledger.gains()
	}
	err := w.beginInterval(w.began)
	w.until = w.began.Add(firstInterval)
	return err
}

// advance does what is due, and returns the time until more is.
func (w *windows) advance() (time.Duration, error) {
	now := recorder.Now()
	if w.err != nil {
		return 0, w.err
	}
	if w.finished != nil {
		if wait := w.finished.end.Add(settling).Sub(now); wait > 0 {
			return wait, nil
		}
		if err := w.flush(); err != nil {
			return 0, err
		}
	}
	if w.window == 0 {
		w.observe(now)
	}
	if now >= w.until && w.open && now >= w.opens.Add(w.window) || w.window == 0 && w.pacer.Overdrawn() {
		w.endInterval(now)
		if err := w.beginInterval(now); err != nil {
			return 0, err
		}
	}
	if !w.open && now >= w.opens {
		if err := w.openWindow(); err != nil {
			return 0, err
		}
		now = w.opens
	}
	return max(w.nextStep(now).Sub(now), time.Millisecond), nil
}

// nextStep detaches what has had its time, and returns when to look again.
func (w *windows) nextStep(now recorder.Time) recorder.Time {
	if w.window == 0 {
		if w.pacer.Busy() || w.pacer.budget > 0 && now.Sub(w.began) < firstInterval {
			return min(w.until, now.Add(watching))
		}
		return w.until
	}
	if !w.open {
		return w.opens
	}
	closes := w.opens.Add(w.window)
	if now < closes {
		return closes
	}
	turnOff(&w.begins)
	if tail := closes.Add(tailWindows * w.window); now < tail {
		return min(tail, w.until)
	}
	_ = w.Close() // it cannot fail
	return w.until
}

func (w *windows) observe(now recorder.Time) (spent time.Duration) {
	elapsed := now.Sub(w.observed)
	open := elapsed
	if w.window != 0 {
		open = w.window
	}
	spent, w.observed = time.Duration(w.control.spent.Swap(0)), now
	w.pacer.Observe(elapsed, open, spent)
	return spent
}

func (w *windows) endInterval(now recorder.Time) {
	w.finished = &finished{table: w.control.table.Load(), end: now, scale: 1, windowed: w.window != 0}
	if w.ledger != nil { // first, so that what happens meanwhile is made up for
		w.finished.gains = w.ledger.gains()
	}
	w.control.table.Store(w.finished.table ^ 1)
	w.finished.used = w.control.filled.Swap(0) != 0
	if cores, ok := w.load.Read(w.collector.Job, now); ok {
		w.pacer.SetLoad(cores)
	}
	if w.window != 0 {
		w.finished.scale = w.pacer.Scale(now.Sub(w.from), max(min(w.window, now.Sub(w.opens)), shortestWindow), w.observe(now))
	}
}

func (w *windows) beginInterval(now recorder.Time) error {
	length, duty := interval, w.pacer.Duty()
	if w.window = 0; duty < 1 {
		// Of uneven length, so that they do not keep step with the job.
		length = interval*3/4 + rand.N(interval/4)
	}
	// Ending as the rings are read saves xtop a wake-up.
	w.from, w.until = now, capture.NextRead(now.Add(length-interval/10))
	if length = w.until.Sub(now); duty < 1 {
		w.window = max(time.Duration(duty*float64(length)), shortestWindow)
	}
	w.control.stackGap.Store(int64(w.pacer.StackGap()))
	w.report(duty)
	if w.window == 0 {
		return w.openWindow()
	}
	// At the start, a window would fall in the very burst that ended the last interval.
	w.open, w.opens = false, now.Add(rand.N(max(length-(1+tailWindows)*w.window, 1)))
	return w.Close()
}

func (w *windows) openWindow() error {
	if w.begins == nil {
		w.control.closed.Store(1) // or a program that sees the old window's end could close the new one
	}
	if err := turnOn(&w.ends, w.switches.Ends); err != nil {
		return err
	}
	if err := turnOn(&w.begins, w.switches.Begins); err != nil {
		return err
	}
	// The programs close the window themselves, so its length is exact however late xtop is.
	w.open, w.opens = true, recorder.Now()
	if w.window == 0 {
		w.control.openUntil.Store(math.MaxInt64)
	} else {
		w.control.openUntil.Store(int64(w.opens.Add(w.window)))
	}
	w.control.closed.Store(0)
	return nil
}

// report says when the probe begins or ceases to run in windows, or their share has changed much.
func (w *windows) report(share float64) {
	// A job near the limit goes in and out of windows all the time, so only the first window is told at once.
	const every = 10 * time.Second
	if !Changed(w.shownShare, share) || w.hadWindows && w.from.Sub(w.shownAt) < every {
		return
	}
	w.shownAt, w.hadWindows = w.from, w.hadWindows || share < 1
	const remedy = "Count every case with --budget 100"
	before := w.shownShare
	if w.shownShare = share; share == 1 && before == 0 {
		w.collector.Status(recorder.ProbeOK, "", "", "")
		return
	} else if share == 1 {
		w.collector.Status(recorder.ProbeOK, "", "to keep to the budget it ran in windows for a while, whose counts are scaled up", remedy)
		return
	}
	part := fmt.Sprintf("%.2g%%", 100*share)
	cause := "to keep to the budget it runs about " + part + " of the time, and counts are scaled up"
	if w.switches.Ends != nil {
		cause += "; what lasts over " + format.Duration(tailWindows*w.window) + " may not be timed"
	}
	w.collector.Status(recorder.ProbeOK, part+" of the time", cause, remedy)
}

func (w *windows) flush() (err error) {
	// A program that was still at work on the table has counted its cell for the next.
	if w.finished.used || w.control.filled.Load() != 0 {
		err = w.empty(w.finished.table)
	}
	if w.ledger != nil {
		sampled := w.summary.sampled(exactOps)
		counts := w.ledger.settle(w.finished.gains, sampled, w.finished.windowed)
		if w.finished.windowed {
			w.summary.match(counts, sampled)
		}
		w.flushAmounts(w.finished.end, counts, sum(sampled))
	}
	w.summary.Flush(w.finished.end, w.finished.scale)
	w.finished = nil
	return err
}

// finish emits what is left once the programs are detached.
func (w *windows) finish() {
	if w.finished != nil && w.err == nil {
		w.err = w.flush()
	}
	if w.endInterval(recorder.Now()); w.err == nil {
		w.err = w.flush()
	}
}

// Close detaches the programs.
func (w *windows) Close() error {
	turnOff(&w.begins)
	if w.ends != nil {
		turnOff(&w.ends)
		w.control.window.Add(1)
	}
	return nil
}

func turnOn(on *io.Closer, s Switch) (err error) {
	if *on == nil && s != nil {
		*on, err = s()
	}
	return err
}

func turnOff(on *io.Closer) {
	if *on != nil {
		(*on).Close()
		*on = nil
	}
}
