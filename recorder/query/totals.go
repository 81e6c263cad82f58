package query

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// ProcessTotals say where one process's time went in a range.
type ProcessTotals struct {
	Host      string
	PID, Rank int
	Name      string
	Threads   []*ThreadTotals // by tid
	Calls     map[recorder.Operation]CallTotals
	Work      []*WorkTotals // from GPUFrom on
	// GPUFrom and GPUTo are the part of the range that lies after the recording's first launch, or its first step if that
	// comes soon, and before its last launch. They are equal if there is none.
	GPUFrom, GPUTo recorder.Time

	threads map[int]*ThreadTotals
	works   map[workKey]*workSum
	samples tab // of all threads, from summaries
}

// ThreadTotals divide a thread's time among causes.
type ThreadTotals struct {
	ThreadTimes
	Name   string
	Causes Causes
	// Blame is, for each cause, the time by who woke the thread or held its core.
	Blame map[recorder.Cause]map[string]time.Duration

	samples tab
	sampled [parts]tab // scaled by their weights
}

// CallTotals add up the cases of an operation. Time is 0 if none was timed.
type CallTotals struct {
	Count int64
	Time  time.Duration
}

// Totals adds up each process's time, by host and pid. It reads no more of a stack than its purpose, so it is far
// cheaper than a profile.
func (s *Session) Totals(f Filter) []*ProcessTotals {
	processes, lives := map[threadKey]*ProcessTotals{}, s.gpuLives()
	from, to := s.Overview().Span(f)
	var creating sync.Mutex
	s.visitHosts(f, func(sel *selection) {
		t := totalling{selection: sel, wanted: sel.wantedLanes(false), processes: make([]*ProcessTotals, len(sel.lanes))}
		t.create = func(key threadKey) *ProcessTotals {
			creating.Lock()
			defer creating.Unlock()
			if processes[key] == nil {
				life := lives[sel.file]
				p := &ProcessTotals{
					Host: key.host, PID: key.pid, Rank: sel.file.rankOf(key.pid), Name: sel.file.state.processes[key.pid].Name,
					Calls: map[recorder.Operation]CallTotals{}, threads: map[int]*ThreadTotals{}, works: map[workKey]*workSum{},
					GPUFrom: max(from, life.from),
				}
				p.GPUTo, processes[key] = max(p.GPUFrom, min(to, life.to)), p
			}
			return processes[key]
		}
		t.addWaits()
		t.addSamples()
		t.addCalls()
		if life := lives[sel.file]; life.from != 0 && !sel.file.begin.Flight { // whose sums cannot be cut
			sel.times.From = max(sel.times.From, int64(life.from-sel.file.origin))
		}
		t.addWork()
	})
	all := sortedBy(processes, func(a, b *ProcessTotals) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID)) })
	for _, p := range all {
		for _, tid := range slices.Sorted(maps.Keys(p.threads)) {
			if len(p.samples) > 0 {
				p.threads[tid].samples = p.samples
			}
			p.threads[tid].finish()
			p.Threads = append(p.Threads, p.threads[tid])
		}
		p.finishWork()
	}
	return all
}

// totalling adds one segment to the totals.
type totalling struct {
	*selection
	wanted    []bool
	processes []*ProcessTotals // by lane
	create    func(threadKey) *ProcessTotals
}

func (t *totalling) process(lane uint32) *ProcessTotals {
	p := entry(t.processes, lane)
	if *p == nil {
		*p = t.create(t.threadOf(lane).process())
	}
	return *p
}

func (t *totalling) thread(lane uint32) *ThreadTotals {
	p, tid := t.process(lane), entry(t.lanes, lane).TID
	if p.threads[tid] == nil {
		p.threads[tid] = &ThreadTotals{
			ThreadTimes: ThreadTimes{Host: p.Host, PID: p.PID, TID: tid}, Name: t.file.state.threads[[2]int{p.PID, tid}].Name,
			Causes: Causes{}, Blame: map[recorder.Cause]map[string]time.Duration{},
		}
	}
	return p.threads[tid]
}

func (t *totalling) addWaits() {
	t.eachWeights(func(d *wire.Decoder, c clip) {
		waits, intervals := wire.Get[wire.Wait](d, wire.TableWaits), wire.Get[wire.ThreadTimes](d, wire.TableThreadTimes)
		if d.Failed() {
			return
		}
		for i := range waits {
			if *entry(t.wanted, waits[i].Lane) {
				t.addWait(&waits[i], c)
			}
		}
		for i := range intervals {
			if row := &intervals[i]; *entry(t.wanted, row.Lane) && c.of(row.Time-int64(row.Length), row.Length) > 0 {
				t.thread(row.Lane).add(row, c)
			}
		}
	})
}

func (t *totalling) addWait(w *wire.Wait, c clip) {
	for part, ns := range [parts]int64{c.of(w.Time, w.Blocked), c.of(w.Time+int64(w.Blocked), w.Runnable)} {
		if ns == 0 {
			continue
		}
		thread, cause, d := t.thread(w.Lane), t.causesOfWait(w)[part], time.Duration(ns)*time.Duration(max(1, w.Weight))
		if w.Weight == 0 {
			thread.Causes[cause] += d
		} else {
			thread.sampled[part].add(cause, d)
		}
		if name := entry(t.actors, [parts]uint32{w.Waker, w.Holder}[part]).Name; name != "" {
			if thread.Blame[cause] == nil {
				thread.Blame[cause] = map[string]time.Duration{}
			}
			thread.Blame[cause][name] += d
		}
	}
}

// addSamples reads no summaries, which do not tell the stacks of threads apart, unless they are all that there is.
func (t *totalling) addSamples() {
	var summary func(*wire.Decoder)
	if t.file.begin.Flight {
		summary = func(d *wire.Decoder) {
			for _, c := range wire.Get[wire.SampleCount](d, wire.TableStackCounts) {
				if *entry(t.wanted, c.Lane) {
					t.process(c.Lane).samples.add(t.causeOfSample(c.Stack), time.Duration(c.Samples*c.Period))
				}
			}
		}
	}
	t.read(t.sampleChunks, summary, func(c chunk) error {
		samples, err := t.file.readSamples(c)
		for _, s := range samples {
			if t.has(t.wanted, s.Lane, s.Time) {
				t.thread(s.Lane).samples.add(t.causeOfSample(s.Stack), time.Duration(s.Period))
			}
		}
		return err
	})
}

func (t *totalling) addCalls() {
	t.eachCallChunk(func(d *wire.Decoder) {
		rows, buckets := wire.Get[wire.Calls](d, wire.TableCalls), wire.Get[wire.CallBucket](d, wire.TableCallBuckets)
		for _, r := range rows {
			own := take(&buckets, r.Buckets)
			if !t.has(t.wanted, r.Lane, r.Time) {
				continue
			}
			if r.Total == 0 {
				var sum callSum
				sum.add(r, own, nil)
				r.Total = uint64(sum.row.Time.Total)
			}
			calls, op := t.process(r.Lane).Calls, *entry(t.operations, r.Operation)
			calls[op] = CallTotals{Count: calls[op].Count + int64(r.Count), Time: calls[op].Time + time.Duration(r.Total)}
		}
	})
}

// finish shares what the scheduler has added up among the thread's samples.
func (t *ThreadTotals) finish() {
	share := func(total time.Duration, among tab, otherwise recorder.Cause) {
		if among.sum() == 0 && total > 0 {
			t.Causes[otherwise] += total
		}
		for _, part := range among {
			t.Causes[part.Cause] += scale(total, part.Time, among.sum())
		}
	}
	if t.Wall() == 0 {
		t.Running = t.samples.sum()
	} else {
		share(t.unlistedBlocked, t.sampled[blockedPart], recorder.WaitOther.Cause())
		t.Causes[recorder.WaitRunnable.Cause()], t.Causes[recorder.WaitThrottled.Cause()] = t.Runnable, t.Throttled
	}
	share(t.Running, t.samples, recorder.CauseRunning)
}
