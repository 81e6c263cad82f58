package query

import (
	"fmt"
	"path"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// contents are the parts of a segment that queries have needed. Each part is extended as a live segment grows.
type contents struct {
	*segment
	weight int // roughly its bytes in memory

	listed                       int64 // the offset up to which chunks are in the lists below
	contexts, callChunks         []chunk
	warpChunks                   []warpChunks
	sampleChunks, launchChunks   intervals
	weightChunks                 intervals
	dictionaryRead, readingsRead int // counts of contexts; -1 after a damaged one, since later ids would be wrong

	dictionary
	gauges []gauge

	source     map[string]map[int]string // by file and line
	sourceRead int

	spanChunks, collectiveChunks []chunk
	heatChunks                   []chunk
	purposes                     purposes
	sketches                     sketches
}

// intervals are runs of chunks of events, each but the last followed by its summary.
type intervals []interval

type interval struct {
	chunks  []chunk
	summary *chunk
}

func (list *intervals) open() *interval {
	if n := len(*list); n == 0 || (*list)[n-1].summary != nil {
		*list = append(*list, interval{})
	}
	return &(*list)[len(*list)-1]
}

// A dictionary holds a segment's entries by id. Entry 0 also stands for those lost to damage.
type dictionary struct {
	modules   []module
	functions []Function
	frames    []frame
	calls     []call
	nodes     []node
	lanes     []wire.Lane
	works     []work

	operations []recorder.Operation
	actors     []recorder.Actor
	words      []string
}

type module struct {
	kind     recorder.FrameKind
	path     string
	lastAddr uint64
}

type frame struct {
	addr              uint64
	module, firstCall uint32
	calls             uint8
	interpreter       bool
}

type call struct{ function, line uint32 }

type node struct {
	parent, frame uint32
	depth         uint16
	cut           recorder.Cut // of its root
}

type work struct {
	kind recorder.LaunchKind
	name string
}

type gauge struct {
	wire.Gauge
	readings []reading
}

type reading struct{ time, value int64 }

const damagedName = "[damaged]"

// maxContentsWeight is many times what the writer lets a segment hold. It stops a small file from filling memory.
const maxContentsWeight = 256 << 20

// entry returns the entry with an id, or entry 0 if there is none.
func entry[T any](list []T, id uint32) *T {
	if int(id) >= len(list) {
		id = 0
	}
	return &list[id]
}

// open lists the segment's chunks.
func (seg *segment) open() *contents {
	if seg.contents == nil {
		seg.contents = &contents{segment: seg, listed: seg.body, dictionary: dictionary{
			modules: make([]module, 1), frames: make([]frame, 1), nodes: make([]node, 1), lanes: make([]wire.Lane, 1),
			functions: []Function{{Kind: recorder.FrameMarker, Name: damagedName}}, works: []work{{name: damagedName}},
			operations: []recorder.Operation{{Name: damagedName}}, actors: make([]recorder.Actor, 1), words: []string{damagedName},
		}}
	}
	c := seg.contents
	for c.listed < seg.end {
		next, err := seg.file.chunkAt(c.listed)
		if !seg.check(err) {
			break
		}
		switch next.Kind {
		case wire.KindContext:
			c.contexts = append(c.contexts, next)
		case wire.KindWarpLaunch, wire.KindWarps:
			c.listWarps(next)
		case wire.KindCalls:
			c.callChunks = append(c.callChunks, next)
		case wire.KindSpans:
			c.spanChunks = append(c.spanChunks, next)
		case wire.KindCollectives:
			c.collectiveChunks = append(c.collectiveChunks, next)
		case wire.KindHeat:
			c.heatChunks = append(c.heatChunks, next)
		case wire.KindSamples:
			run := c.sampleChunks.open()
			run.chunks = append(run.chunks, next)
		case wire.KindLaunches:
			run := c.launchChunks.open()
			run.chunks = append(run.chunks, next)
		case wire.KindWeights:
			run := c.weightChunks.open()
			run.chunks = append(run.chunks, next)
		case wire.KindWeightSummary:
			c.weightChunks.open().summary = &next
		case wire.KindSampleSummary:
			c.sampleChunks.open().summary = &next
		case wire.KindLaunchSummary:
			c.launchChunks.open().summary = &next
		}
		c.listed = next.end()
		c.weight += 64
	}
	return c
}

// readContexts passes to read the context chunks that count says it has not had yet.
func (c *contents) readContexts(count *int, read func(*wire.Decoder)) {
	for ; *count >= 0 && *count < len(c.contexts); *count++ {
		err := c.file.decode(c.contexts[*count], read)
		if c.weight > maxContentsWeight {
			err = wire.ErrDamaged
		}
		if !c.check(err) {
			*count = -1
			return
		}
	}
}

func (c *contents) loadDictionary() {
	c.readContexts(&c.dictionaryRead, func(d *wire.Decoder) {
		for _, m := range wire.Get[wire.Module](d, wire.TableModules) {
			escape(&m.Path)
			c.modules = append(c.modules, module{kind: frameKind(m.Kind), path: m.Path})
			c.weight += 32 + len(m.Path)
		}
		for _, f := range wire.Get[wire.Function](d, wire.TableFunctions) {
			escape(&f.Name, &f.File)
			c.functions = append(c.functions, Function{Kind: frameKind(f.Kind), Name: f.Name, File: f.File})
			c.weight += 64 + len(f.Name) + len(f.File)
		}
		for _, l := range wire.Get[wire.Lane](d, wire.TableLanes) {
			escape(&l.GPU)
			c.lanes = append(c.lanes, l)
			c.weight += 48 + len(l.GPU)
		}
		for _, w := range wire.Get[wire.Work](d, wire.TableWorks) {
			escape(&w.Name)
			c.works = append(c.works, work{kind: recorder.LaunchKind(w.Kind), name: w.Name})
			c.weight += 32 + len(w.Name)
		}
		for _, o := range wire.Get[wire.Operation](d, wire.TableOperations) {
			escape(&o.Name, &o.Detail)
			c.operations = append(c.operations, recorder.Operation{Kind: recorder.CallKind(o.Kind), Name: o.Name, Detail: o.Detail})
			c.weight += 48 + len(o.Name) + len(o.Detail)
		}
		for _, a := range wire.Get[recorder.Actor](d, wire.TableActors) {
			escape(&a.Name)
			c.actors = append(c.actors, a)
			c.weight += 32 + len(a.Name)
		}
		for _, w := range wire.Get[wire.Word](d, wire.TableWords) {
			escape(&w.Text)
			c.words = append(c.words, w.Text)
			c.weight += 16 + len(w.Text)
		}
		c.addFrames(wire.Get[wire.Frame](d, wire.TableFrames), wire.Get[wire.Name](d, wire.TableNames))
		c.addNodes(wire.Get[wire.Node](d, wire.TableNodes))
	})
}

// frameKind shows a kind from a later version as a marker.
func frameKind(stored uint8) recorder.FrameKind {
	return min(recorder.FrameKind(stored), recorder.FrameMarker)
}

func (c *contents) addFrames(frames []wire.Frame, names []wire.Name) {
	for _, f := range frames {
		m := entry(c.modules, f.Module)
		m.lastAddr += uint64(f.Step)
		c.frames = append(c.frames, frame{addr: m.lastAddr, module: f.Module, interpreter: f.Interpreter})
	}
	for _, n := range names {
		if n.Frame == 0 || int(n.Frame) >= len(c.frames) {
			continue
		}
		f := &c.frames[n.Frame]
		if !n.Outer {
			f.firstCall, f.calls = uint32(len(c.calls)), 0
		}
		if f.calls < wire.MaxInlined && int(f.firstCall)+int(f.calls) == len(c.calls) {
			c.calls = append(c.calls, call{function: n.Function, line: n.Line})
			f.calls++
		}
	}
	c.weight += 32*len(frames) + 12*len(names)
}

func (c *contents) addNodes(nodes []wire.Node) {
	for _, n := range nodes {
		added := node{frame: n.Frame, cut: recorder.Cut(n.Cut)}
		if id := uint32(len(c.nodes)); n.Skip < id-1 && n.Frame != 0 {
			if parent := id - 1 - n.Skip; c.nodes[parent].depth <= wire.MaxDepth {
				added.parent, added.depth, added.cut = parent, c.nodes[parent].depth+1, c.nodes[parent].cut
			}
		}
		c.nodes = append(c.nodes, added)
	}
	c.weight += 16 * len(nodes)
}

// A location is one call at a frame.
type location struct {
	function    Function // with File, without Line
	line        int
	module      string
	inlined     bool
	interpreter bool
}

func marker(name string) location {
	return location{function: Function{Kind: recorder.FrameMarker, Name: name}}
}

// appendLocations appends the calls at a node's frame, outermost first.
func (d *dictionary) appendLocations(locations []location, n node) []location {
	if n.frame == 0 && n.cut != recorder.Complete {
		return append(locations, marker("[stack cut: "+n.cut.String()+"]"))
	}
	f := entry(d.frames, n.frame)
	m := entry(d.modules, f.module)
	at := location{module: m.path, interpreter: f.interpreter}
	if f.calls == 0 {
		if at.function = d.functions[0]; f.module != 0 {
			at.function = Function{Kind: m.kind, Name: fmt.Sprintf("%s+%#x", path.Base(m.path), f.addr)}
		}
		return append(locations, at)
	}
	for i := int(f.calls) - 1; i >= 0; i-- {
		call := d.calls[int(f.firstCall)+i]
		at.function, at.line = *entry(d.functions, call.function), int(call.line)
		locations = append(locations, at)
		at.inlined = true
	}
	return locations
}

func (c *contents) loadReadings() {
	c.readContexts(&c.readingsRead, func(d *wire.Decoder) {
		for _, g := range wire.Get[wire.Gauge](d, wire.TableGauges) {
			escape(&g.Metric, &g.GPU)
			c.gauges = append(c.gauges, gauge{Gauge: g})
			c.weight += 64 + len(g.Metric) + len(g.GPU)
		}
		for _, r := range wire.Get[wire.Reading](d, wire.TableReadings) {
			if r.Gauge == 0 || int(r.Gauge) > len(c.gauges) {
				continue
			}
			g, value := &c.gauges[r.Gauge-1], r.Step
			if n := len(g.readings); n > 0 {
				value += g.readings[n-1].value
			}
			g.readings = append(g.readings, reading{time: r.Time * int64(time.Microsecond), value: value})
			c.weight += 24
		}
	})
}
