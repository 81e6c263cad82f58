package query

import (
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Trace takes single events, for exports that keep every one. Its functions may be nil, and must not query the
// session. Events come in the order in which they were stored, which for one thread or stream is mostly that of time.
type Trace struct {
	// Sample and Wait get a stack root first, without the interpreter's frames. Equal stacks mostly share their memory.
	Sample  func(host string, e *recorder.Sample, stack []recorder.Symbol)
	Wait    func(host string, e *recorder.Wait, stack []recorder.Symbol)
	Launch  func(host string, e *recorder.Launch)
	Reading func(host string, e *recorder.Reading)
}

// Replay passes the selected events to t. Waits are cut at the ends of the range.
func (s *Session) Replay(f Filter, t Trace) {
	s.visit(f, func(sel *selection) {
		r := replay{selection: sel, Trace: t, threads: sel.wantedLanes(false), stacks: map[uint32][]recorder.Symbol{}}
		if t.Sample != nil {
			sel.read(sel.sampleChunks, nil, r.samples)
		}
		if t.Wait != nil {
			sel.read(sel.weightChunks, nil, func(c chunk) error { return sel.file.decode(c, r.waits) })
		}
		if t.Launch != nil {
			r.streams = sel.wantedLanes(true)
			sel.read(sel.launchChunks, nil, r.launches)
		}
	})
	if t.Reading != nil {
		s.eachReading(f, func(in *file, g wire.Gauge) bool {
			return (g.GPU == "" || f.wantsGPU(in, g.GPU)) && (g.PID == 0 || f.wantsProcess(in, g.PID))
		}, func(in *file, g wire.Gauge, at recorder.Time, value int64) {
			t.Reading(in.host, &recorder.Reading{Time: at, Metric: recorder.Metric(g.Metric), GPU: g.GPU, PID: g.PID, Value: value})
		})
	}
}

type replay struct {
	*selection
	Trace
	threads, streams []bool
	stacks           map[uint32][]recorder.Symbol
	cachedFrames     int
}

func (r *replay) stack(id uint32) []recorder.Symbol {
	const maxCachedFrames = 1 << 20
	stack, ok := r.stacks[id]
	if !ok {
		stack = r.callers(id)
		if r.cachedFrames += len(stack); r.cachedFrames > maxCachedFrames {
			clear(r.stacks)
			r.cachedFrames = 0
		}
		r.stacks[id] = stack
	}
	return stack
}

func (r *replay) samples(c chunk) error {
	samples, err := r.file.readSamples(c)
	for _, s := range samples {
		if r.has(r.threads, s.Lane, s.Time) {
			lane := entry(r.lanes, s.Lane)
			r.Sample(r.file.host, &recorder.Sample{
				Time: r.file.origin.Add(time.Duration(s.Time) * time.Microsecond), PID: lane.PID, TID: lane.TID,
				Period: time.Duration(s.Period), Count: int64(s.More) + 1,
			}, r.stack(s.Stack))
		}
	}
	return err
}

func (r *replay) waits(d *wire.Decoder) {
	within := clip(r.times)
	for _, w := range wire.Get[wire.Wait](d, wire.TableWaits) {
		blocked, runnable := within.of(w.Time, w.Blocked), within.of(w.Time+int64(w.Blocked), w.Runnable)
		if !*entry(r.threads, w.Lane) || blocked+runnable == 0 {
			continue
		}
		lane := entry(r.lanes, w.Lane)
		r.Wait(r.file.host, &recorder.Wait{
			Time: r.file.origin + recorder.Time(max(1000*w.Time, within.From)), PID: lane.PID, TID: lane.TID,
			Blocked: time.Duration(blocked), Runnable: time.Duration(runnable), Reason: recorder.WaitReason(w.Reason), Throttled: w.Throttled,
			Waker: *entry(r.actors, w.Waker), Holder: *entry(r.actors, w.Holder), Weight: int(w.Weight),
		}, r.stack(w.Stack))
	}
}

func (r *replay) launches(c chunk) error {
	launches, err := r.file.readLaunches(c)
	for i := range launches {
		if l := &launches[i]; *entry(r.streams, l.Lane) && r.times.Has(l.At) {
			e := r.launch(l)
			e.Weight, e.Batch = float32(l.Weight)/wire.UnitWeight, l.Flags&wire.Batch != 0
			r.Launch(r.file.host, &e)
		}
	}
	return err
}

// launch returns a stored launch on the session's clock, without its stack and weights.
func (c *contents) launch(l *wire.Launch) recorder.Launch {
	lane, work, origin := entry(c.lanes, l.Lane), entry(c.works, l.Work), c.file.origin
	launch := recorder.Launch{
		Kind: work.kind, Name: work.name, PID: lane.PID, TID: lane.TID, GPU: lane.GPU, Stream: lane.Stream,
		Seq: l.Seq, Bytes: l.Bytes, InGraph: l.Flags&wire.InGraph != 0,
	}
	if l.Flags&wire.HasCall != 0 {
		launch.Entry, launch.Exit = origin+recorder.Time(l.At), origin+recorder.Time(l.Exit)
	}
	if l.Flags&wire.HasReady != 0 {
		launch.Ready = origin + recorder.Time(l.Ready)
	}
	if l.Flags&wire.HasRun != 0 {
		launch.Start, launch.End = origin+recorder.Time(l.Start), origin+recorder.Time(l.End)
	}
	return launch
}
