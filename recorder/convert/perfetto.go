package convert

import (
	"bufio"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/internal/fault"
	"xtop/recorder"
	"xtop/recorder/query"
)

// A perfetto turns events into tracks: for each process, its threads, streams, warps and counters.
type perfetto struct {
	traceWriter
	overview query.Overview
	// What the overview lists, by lane.
	processNames, threadNames map[lane]string

	groups   map[lane]group
	usedIDs  map[int]bool
	rows     map[rowKey]*row
	counters map[rowKey]int64
	charts   map[lane]*chart
	flows    int64

	symbols    table[recorder.Symbol]
	callstacks table[string]
	warpStarts map[warpKey][]*placedWarps
}

// A lane is a thread, or with a tid of -1 a process.
type lane struct {
	host     string
	pid, tid int
}

func (l lane) process() lane { return lane{l.host, l.pid, -1} }

// A group is the track of a lane, and the pid or tid by which Perfetto knows it.
type group struct {
	track int64
	id    int
}

type rowKey struct {
	parent int64
	name   string
}

func writePerfetto(w *bufio.Writer, s *query.Session, f query.Filter) (empty bool, err error) {
	o := s.Overview()
	if o.Import.Untimed {
		return false, fault.New("Choose another format, such as speedscope or svg.", "Perfetto shows a timeline, and this %s file has no times", o.Import.Format)
	}
	p := &perfetto{
		traceWriter: traceWriter{w: w}, overview: o, processNames: map[lane]string{}, threadNames: map[lane]string{},
		groups: map[lane]group{}, usedIDs: map[int]bool{}, rows: map[rowKey]*row{}, counters: map[rowKey]int64{}, charts: map[lane]*chart{},
	}
	for _, process := range o.Processes {
		name := process.Name
		if process.Rank != recorder.NoRank {
			name += fmt.Sprintf(", rank %d", process.Rank)
		}
		p.processNames[lane{process.Host, process.PID, -1}] = name
	}
	for _, t := range o.Threads {
		p.threadNames[lane{t.Host, t.PID, t.TID}] = t.Name
	}
	warps := p.listWarps(s, f)
	trace := query.Trace{Sample: p.sample, Wait: p.wait, Launch: p.launch, Reading: p.reading}
	if o.Import.Tiled {
		trace.Sample = p.stretch
	}
	s.Replay(f, trace)
	for _, c := range p.charts {
		p.unwind(c, 0)
	}
	p.spans(s, f)
	for _, launch := range warps {
		p.warps(s.Warps(launch.WarpLaunch), launch.start)
	}
	return p.events == 0, nil
}

// group describes a lane the first time that it is needed.
func (p *perfetto) group(l lane) group {
	g, ok := p.groups[l]
	if ok {
		return g
	}
	if l.tid < 0 {
		name := cmp.Or(p.processNames[l], p.overview.Target)
		if len(p.overview.Hosts) > 1 {
			name += " on " + l.host
		}
		g.id = p.unusedID(l.pid)
		g.track = p.track(message{}.child(3, message{}.index(1, g.id).text(6, name)))
	} else {
		pid := p.group(l.process()).id
		if g.id = pid; l.tid != l.pid {
			g.id = p.unusedID(l.tid)
		}
		g.track = p.track(message{}.child(4, message{}.index(1, pid).index(2, g.id).text(5, p.threadNames[l])))
	}
	p.groups[l] = g
	return g
}

// unusedID keeps apart the processes and threads of different hosts that have one number. 0 would be the idle task.
func (p *perfetto) unusedID(id int) int {
	const aboveAnyPID = 10_000_000
	if id <= 0 || id >= aboveAnyPID || p.usedIDs[id] {
		id = aboveAnyPID + len(p.usedIDs)
	}
	p.usedIDs[id] = true
	return id
}

func (p *perfetto) row(l lane, name string) *row {
	key := rowKey{p.group(l).track, name}
	if p.rows[key] == nil {
		p.rows[key] = &row{parent: key.parent, name: name}
	}
	return p.rows[key]
}

func (p *perfetto) gpuName(host, uuid string) string {
	if i := slices.IndexFunc(p.overview.GPUs, func(g query.Device) bool { return g.Host == host && g.UUID == uuid }); i >= 0 {
		return fmt.Sprintf("GPU%d", p.overview.GPUs[i].Index)
	}
	return "GPU"
}

// sample writes a PerfSample, from which Perfetto draws the flame graph of any stretch that is selected.
func (p *perfetto) sample(host string, e *recorder.Sample, stack []recorder.Symbol) {
	thread := lane{host, e.PID, e.TID}
	pid, tid := p.group(thread.process()).id, p.group(thread).id
	p.packet(e.Time, 66, message{}.index(2, pid).index(3, tid).index(4, p.callstack(stack)))
}

func (p *perfetto) callstack(stack []recorder.Symbol) int {
	if len(p.symbols.keys) == 0 { // the one mapping, which every frame needs
		p.interned = p.interned.child(16, message{}.index(1, 1).text(2, "")).child(19, message{}.index(1, 1).index(2, 1))
	}
	if len(stack) == 0 {
		stack = []recorder.Symbol{{Name: query.NoStack}}
	}
	var frames message
	for _, symbol := range stack {
		symbol.Line = 0
		id, added := p.symbols.add(symbol)
		if id++; added {
			p.interned = p.interned.child(5, message{}.index(1, id).text(2, symbol.Name)).child(6, message{}.index(1, id).index(2, id).index(3, 1))
		}
		frames = frames.index(2, id)
	}
	id, added := p.callstacks.add(string(frames))
	if added {
		p.interned = p.interned.child(7, frames.index(1, id+1))
	}
	return id + 1
}

// A chart is the open slices of a thread whose samples cover its time without gaps, as those of a trace do.
type chart struct {
	track int64
	open  []recorder.Symbol
	end   recorder.Time
}

func (p *perfetto) stretch(host string, e *recorder.Sample, stack []recorder.Symbol) {
	thread := lane{host, e.PID, e.TID}
	c := p.charts[thread]
	if c == nil {
		c = &chart{track: p.group(thread).track}
		p.charts[thread] = c
	}
	shared := 0
	if e.Time.Sub(c.end) >= time.Microsecond { // less is the rounding of a sample's time
		p.unwind(c, 0)
		c.end = e.Time
	}
	for shared < min(len(stack), len(c.open)) && stack[shared] == c.open[shared] {
		shared++
	}
	p.unwind(c, shared)
	for _, symbol := range stack[shared:] {
		p.event(c.end, sliceBegin, c.track, symbol.Name, nil)
	}
	c.open, c.end = stack, c.end.Add(e.Period)
}

func (p *perfetto) unwind(c *chart, depth int) {
	for ; len(c.open) > depth; c.open = c.open[:len(c.open)-1] {
		p.event(c.end, sliceEnd, c.track, "", nil)
	}
}

func (p *perfetto) wait(host string, e *recorder.Wait, stack []recorder.Symbol) {
	const shownFrames = 8
	var callers []string
	for _, symbol := range stack[max(0, len(stack)-shownFrames):] {
		callers = append(callers, symbol.Name)
	}
	where := func() message { return message{}.textArgument("stack", strings.Join(callers, " > ")) }
	waits, woken := p.row(lane{host, e.PID, e.TID}, "waits"), e.Time.Add(e.Blocked)
	if e.Blocked > 0 {
		p.slice(waits, e.Time, woken, e.Reason.String(), where().textArgument("woken by", e.Waker.Name))
	}
	if reason := recorder.WaitRunnable; e.Runnable > 0 {
		if e.Throttled {
			reason = recorder.WaitThrottled
		}
		p.slice(waits, woken, woken.Add(e.Runnable), reason.String(), where().textArgument("core held by", e.Holder.Name))
	}
}

// launch writes the call on its thread and the run on its stream, with an arrow between them.
func (p *perfetto) launch(host string, e *recorder.Launch) {
	if e.Batch { // its calls have no times of their own
		return
	}
	const flowBegins, flowEnds = 47, 48
	_, called := e.Call()
	_, ran := e.Run()
	var call, run message
	if called && ran {
		p.flows++
		call, run = call.fixed(flowBegins, p.flows), run.fixed(flowEnds, p.flows)
	}
	thread := lane{host, e.PID, e.TID}
	if name := e.Name; called {
		if e.Kind == recorder.LaunchKernel {
			name = "launch " + name
		}
		p.slice(p.row(thread, "CUDA calls"), e.Entry, e.Exit, name, call)
	}
	if !ran {
		return
	}
	if e.Bytes > 0 {
		run = run.intArgument("bytes", int64(e.Bytes))
	}
	stream := fmt.Sprintf("%s stream %d", p.gpuName(host, e.GPU), e.Stream)
	p.slice(p.row(thread.process(), stream), e.Start, e.End, e.Name, run.text(22, e.Kind.String()))
	p.placeWarps(host, e)
}

// spans sorts them, so that one inside another lies below it.
func (p *perfetto) spans(s *query.Session, f query.Filter) {
	var spans []query.Span
	s.EachSpan(f, func(span query.Span) { spans = append(spans, span) })
	for _, c := range s.Collectives(f).Rows {
		spans = append(spans, collectiveSpan(&c))
	}
	slices.SortFunc(spans, func(a, b query.Span) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) })
	for _, span := range spans {
		more, owner := message{}.text(22, span.Kind.String()), lane{span.Host, span.PID, cmp.Or(span.TID, -1)}
		for _, a := range span.Attributes {
			more = more.textArgument(a.Key, a.Value)
		}
		for _, part := range span.Parts {
			more = more.intArgument(string(part.Cause)+" ns", int64(part.Time))
		}
		p.slice(p.row(owner, span.Kind.String()+"s"), span.Start, span.End, span.Name, more)
	}
}

// collectiveSpan is a collective's time on the GPU, on a row of its process, or else its call, on one of its thread.
func collectiveSpan(c *query.Collective) query.Span {
	span := recorder.Span{Kind: recorder.SpanCollective, Name: c.Op, PID: c.PID, Start: c.Start, End: c.End}
	if c.Start == 0 {
		span.TID, span.Start, span.End = c.TID, c.Entry, c.Exit
	}
	span.Attributes = []recorder.Attribute{
		{Key: "bytes", Value: fmt.Sprint(c.Bytes)}, {Key: "type", Value: c.Type},
		{Key: "communicator", Value: fmt.Sprintf("%016x", c.Communicator)}, {Key: "seq", Value: fmt.Sprint(c.Seq)},
	}
	return query.Span{Span: span, Host: c.Host}
}

func (p *perfetto) reading(host string, e *recorder.Reading) {
	name, descriptor := string(e.Metric), message{}
	value := message{}.int(30, e.Value)
	if variable, kind, ok := e.Metric.Variable(); ok {
		if name = variable; kind == recorder.Float || kind == recorder.Unsigned && e.Value < 0 {
			value = message{}.fixed(44, int64(math.Float64bits(kind.Float(e.Value))))
		}
	}
	if e.GPU != "" {
		name = p.gpuName(host, e.GPU) + " " + strings.TrimPrefix(name, "gpu.")
	}
	if len(p.overview.Hosts) > 1 {
		name += " on " + host
	}
	key := rowKey{name: name}
	if e.PID != 0 {
		key.parent = p.group(lane{host, e.PID, -1}).track
		descriptor = descriptor.int(5, key.parent)
	}
	if p.counters[key] == 0 {
		p.counters[key] = p.track(descriptor.text(2, name).child(8, nil))
	}
	p.event(e.Time, counterValue, p.counters[key], "", value)
}
