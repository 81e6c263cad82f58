// Package steps cuts a process's driver calls into training or decode steps, by the pattern in which they repeat.
//
// A pair of successive calls that comes back after the same number of calls marks a period. A step is the shortest
// period that follows a wait for the GPU, since a token or a batch ends in one and layers do not; where nothing waits,
// it is the longest period.
package steps

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"xtop/recorder"
)

const (
	maxThreads = 64
	maxPairs   = 1 << 14
	keptCalls  = 1 << 16 // of a thread, at least; a step may have a quarter as many

	fewestRounds = 3
	shortestStep = 200 * time.Microsecond

	// How often a thread's pattern is looked for, while it has none and afterwards.
	searchEvery, reviewEvery = 250 * time.Millisecond, 2 * time.Second
	// How long a pattern without waits is held back, in a process that has never waited and in one that has.
	patience, patienceWithWaits = 2 * time.Second, 20 * time.Second
	forgetAfter                 = 10 * time.Minute
)

// A Class says what a call does.
type Class uint8

// The classes of call.
const (
	Launch Class = iota
	Wait
	Copy
	Memory // comes and goes with an allocator's state, so it is no part of the pattern
	classes
)

var causes = [classes]recorder.Cause{recorder.CauseLaunch, recorder.WaitGPU.Cause(), recorder.CauseCopy, recorder.CauseDeviceMemory}

// A Call is a call into the driver.
type Call struct {
	Class       Class
	What        uint64 // tells kernels and functions apart
	TID         int
	Entry, Exit recorder.Time
}

type call struct {
	entry, exit recorder.Time
	memory      time.Duration // in calls of that class since the call before
	pair        int32
	class       Class
}

type thread struct {
	calls  []call
	pairs  map[[2]uint64]int32
	last   uint64 // the What of the last call
	memory time.Duration

	began    recorder.Time
	pattern  pattern
	searched recorder.Time
	fresh    bool          // there are calls since the search
	cut      recorder.Time // no step starts before this
}

// A Finder emits the steps of one process.
type Finder struct {
	pid     int
	sink    recorder.Sink
	threads map[int]*thread
	waited  bool // some thread has waited for the GPU
}

// New returns a Finder that has seen no call.
func New(pid int, sink recorder.Sink) *Finder {
	return &Finder{pid: pid, sink: sink, threads: map[int]*thread{}}
}

// Add takes a call. Each thread's come in order.
func (f *Finder) Add(c Call) {
	t := f.threads[c.TID]
	if t == nil || len(t.pairs) >= maxPairs {
		if c.Class == Memory {
			return
		}
		f.makeRoom()
		t = &thread{began: c.Entry, pairs: map[[2]uint64]int32{}}
		f.threads[c.TID] = t
	}
	if c.Class == Memory {
		t.memory += c.Exit.Sub(c.Entry)
		return
	}
	f.waited = f.waited || c.Class == Wait
	key := [2]uint64{t.last, c.What}
	pair, known := t.pairs[key]
	if !known {
		pair = int32(len(t.pairs))
		t.pairs[key] = pair
	}
	t.calls = append(t.calls, call{entry: c.Entry, exit: max(c.Entry, c.Exit), memory: t.memory, pair: pair, class: c.Class})
	t.last, t.memory, t.fresh = c.What, 0, true
}

func (t *thread) lastExit() recorder.Time { return t.calls[len(t.calls)-1].exit }

func (f *Finder) makeRoom() {
	if len(f.threads) < maxThreads {
		return
	}
	delete(f.threads, slices.MinFunc(slices.Collect(maps.Keys(f.threads)), func(a, b int) int {
		return int(f.threads[a].lastExit() - f.threads[b].lastExit())
	}))
}

// Flush emits the steps that have ended. With last, no more calls will come.
func (f *Finder) Flush(now recorder.Time, last bool) {
	for tid, t := range f.threads {
		interval := searchEvery
		if t.pattern.period > 0 {
			interval = reviewEvery
		}
		if t.fresh && (last || now.Sub(t.searched) >= interval) {
			t.pattern, t.searched, t.fresh = findPattern(t.calls, len(t.pairs), t.pattern), now, false
		}
		if now.Sub(t.lastExit()) > forgetAfter {
			delete(f.threads, tid)
		}
	}
	for tid, t := range f.threads {
		if t.pattern.period > 0 && (t.pattern.waits || f.ripe(t, last) && f.leads(tid)) {
			f.emit(tid, t)
		}
		if len(t.calls) >= 2*keptCalls {
			t.calls = t.calls[:copy(t.calls, t.calls[len(t.calls)-keptCalls:])]
		}
	}
}

// ripe reports whether a pattern without waits has lasted too long to be the layers of a first step.
func (f *Finder) ripe(t *thread, last bool) bool {
	age := t.lastExit().Sub(t.began)
	return age > patienceWithWaits || !f.waited && (last || age > patience)
}

// leads reports whether the rounds of a thread that never waits are steps. Those of a helper, as for the backward pass,
// are not while a thread that waits, or else an older one, has rounds too.
func (f *Finder) leads(tid int) bool {
	t := f.threads[tid]
	for other, rival := range f.threads {
		if rival.pattern.period > 0 && (rival.pattern.waits || other < tid) && t.lastExit().Sub(rival.lastExit()) < patienceWithWaits {
			t.cut = t.lastExit()
			return false
		}
	}
	return true
}

// emit cuts where the call before the pattern's pair returned, so that the wait for a batch counts for its own step.
func (f *Finder) emit(tid int, t *thread) {
	first, _ := slices.BinarySearchFunc(t.calls, t.cut, func(c call, at recorder.Time) int { return int(c.exit - at) })
	began := -1
	for i := first + 1; i < len(t.calls); i++ {
		if t.calls[i].pair != t.pattern.pair {
			continue
		}
		if began >= 0 {
			f.sink.Emit(f.step(tid, t.calls[began-1].exit, t.calls[began:i]))
		}
		began, t.cut = i, t.calls[i-1].exit
	}
}

func (f *Finder) step(tid int, start recorder.Time, calls []call) *recorder.Span {
	var spent [classes]time.Duration
	launches := 0
	for _, c := range calls {
		spent[c.class] += c.exit.Sub(c.entry)
		spent[Memory] += c.memory
		if c.class == Launch {
			launches++
		}
	}
	span := &recorder.Span{
		Kind: recorder.SpanStep, Name: "step", PID: f.pid, TID: tid, Start: start, End: calls[len(calls)-1].exit,
		Attributes: []recorder.Attribute{{Key: "launches", Value: strconv.Itoa(launches)}},
	}
	for class, d := range spent {
		span.Parts = append(span.Parts, recorder.Part{Cause: causes[class], Time: d})
	}
	return span
}
