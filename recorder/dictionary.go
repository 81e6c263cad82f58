package recorder

import (
	"slices"
	"sync/atomic"

	"xtop/recorder/internal/wire"
)

// A dictionary gives ids to what a segment's events refer to.
type dictionary struct {
	modules   map[*Module]uint32
	functions map[wire.Function]uint32
	frames    map[frameKey]uint32
	nodes     map[uint64]uint32 // by parent and frame
	lanes     map[wire.Lane]uint32
	works     map[wire.Work]uint32
	gauges    map[wire.Gauge]uint32

	operations map[wire.Operation]uint32
	actors     map[Actor]uint32
	words      map[wire.Word]uint32

	quotes quotes
	pid    int          // of the event being added
	sealed *atomic.Bool // it takes no more names

	lastAddr []uint64 // by module
	// The last stack, root first, and its nodes. The next one mostly starts the same way.
	lastFrames []Frame
	lastNodes  []uint32
	lastCut    Cut

	weight  int       // roughly the bytes that the dictionary holds
	fresh   entries   // not written yet
	unnamed []address // not given to the namer yet
}

// A frameKey is a module and an address, or a function with its module and line.
type frameKey struct {
	owner, flags uint32
	place        uint64
}

const (
	keyIsFunction = 1 << iota
	keyIsInterpreter
)

// entries are new rows of a dictionary.
type entries struct {
	modules   []wire.Module
	functions []wire.Function
	frames    []wire.Frame
	names     []wire.Name
	nodes     []wire.Node
	lanes     []wire.Lane
	works     []wire.Work
	gauges    []wire.Gauge
	source    []wire.SourceLine

	operations []wire.Operation
	actors     []Actor
	words      []wire.Word
	weight     int
}

// entryWeight is what an entry weighs in memory, without its text.
const entryWeight = 64

func (n *entries) put(e *wire.Encoder) {
	wire.Put(e, wire.TableModules, n.modules)
	wire.Put(e, wire.TableFunctions, n.functions)
	wire.Put(e, wire.TableFrames, n.frames)
	wire.Put(e, wire.TableNames, n.names)
	wire.Put(e, wire.TableNodes, n.nodes)
	wire.Put(e, wire.TableLanes, n.lanes)
	wire.Put(e, wire.TableWorks, n.works)
	wire.Put(e, wire.TableGauges, n.gauges)
	wire.Put(e, wire.TableSourceLines, n.source)
	wire.Put(e, wire.TableOperations, n.operations)
	wire.Put(e, wire.TableActors, n.actors)
	wire.Put(e, wire.TableWords, n.words)
}

func newDictionary() dictionary {
	return dictionary{
		sealed:  new(atomic.Bool),
		modules: map[*Module]uint32{}, functions: map[wire.Function]uint32{}, frames: map[frameKey]uint32{},
		nodes: map[uint64]uint32{}, lanes: map[wire.Lane]uint32{}, works: map[wire.Work]uint32{},
		gauges: map[wire.Gauge]uint32{}, operations: map[wire.Operation]uint32{}, lastAddr: []uint64{0},
		actors: map[Actor]uint32{}, words: map[wire.Word]uint32{},
	}
}

// intern returns the id of key, and whether it is new. text is the length of the entry's strings.
func intern[K comparable](d *dictionary, ids map[K]uint32, key K, text int) (id uint32, added bool) {
	if id, ok := ids[key]; ok {
		return id, false
	}
	id = uint32(len(ids) + 1)
	ids[key] = id
	d.weight += entryWeight + text
	d.fresh.weight += entryWeight + text
	return id, true
}

// internRow is intern for entries that are their own key.
func internRow[R comparable](d *dictionary, ids map[R]uint32, rows *[]R, row R, text int) uint32 {
	id, added := intern(d, ids, row, text)
	if added {
		*rows = append(*rows, row)
	}
	return id
}

func (d *dictionary) work(w wire.Work) uint32 {
	return internRow(d, d.works, &d.fresh.works, w, len(w.Name))
}

func (d *dictionary) gauge(g wire.Gauge) uint32 {
	return internRow(d, d.gauges, &d.fresh.gauges, g, len(g.Metric)+len(g.GPU))
}

func (d *dictionary) function(s *Symbol) uint32 {
	f := wire.Function{Kind: uint8(s.Kind), Name: s.Name, File: s.File}
	return internRow(d, d.functions, &d.fresh.functions, f, len(f.Name)+len(f.File))
}

func (d *dictionary) module(m *Module) uint32 {
	id, added := intern(d, d.modules, m, len(m.Path))
	if added {
		d.fresh.modules = append(d.fresh.modules, wire.Module{Kind: uint8(m.Kind), BuildID: m.BuildID, Path: m.Path})
		d.lastAddr = append(d.lastAddr, 0)
	}
	return id
}

var unknownSymbol = &Symbol{Kind: FrameMarker, Name: "[unknown]"}

func (d *dictionary) frame(f Frame) uint32 {
	var key frameKey
	var module uint32
	if f.Module != nil {
		module = d.module(f.Module)
	} else if f.Symbol == nil {
		f.Symbol = unknownSymbol
	}
	if f.Symbol == nil {
		key = frameKey{owner: module, place: f.Addr}
	} else {
		key = frameKey{owner: d.function(f.Symbol), flags: keyIsFunction, place: uint64(module)<<32 | uint64(uint32(f.Symbol.Line))}
	}
	if f.Interpreter {
		key.flags |= keyIsInterpreter
	}
	id, added := intern(d, d.frames, key, 0)
	if !added {
		return id
	}
	row := wire.Frame{Module: module, Interpreter: f.Interpreter}
	if f.Symbol != nil {
		d.name(id, []Symbol{*f.Symbol})
		if f.Symbol.hasLine() {
			d.unnamed = append(d.unnamed, address{symbol: f.Symbol, owner: d, pid: d.pid})
		}
	} else {
		row.Step = int64(f.Addr - d.lastAddr[key.owner])
		d.lastAddr[key.owner] = f.Addr
		if f.Module.Symbols != nil {
			d.unnamed = append(d.unnamed, address{module: f.Module, addr: f.Addr, owner: d, frame: id, pid: d.pid})
		}
	}
	d.fresh.frames = append(d.fresh.frames, row)
	return id
}

// name gives a frame its calls, innermost first.
func (d *dictionary) name(frame uint32, calls []Symbol) {
	calls = calls[max(0, len(calls)-wire.MaxInlined):]
	for i := range calls {
		d.fresh.names = append(d.fresh.names, wire.Name{
			Frame: frame, Function: d.function(&calls[i]), Line: uint32(max(0, calls[i].Line)), Outer: i > 0,
		})
	}
	d.fresh.weight += entryWeight * len(calls)
}

func (d *dictionary) node(parent, frame uint32, cut Cut) uint32 {
	key := uint64(parent)<<32 | uint64(frame)
	if frame == 0 {
		key = uint64(cut) << 32
	}
	id, added := intern(d, d.nodes, key, 0)
	if added {
		d.fresh.nodes = append(d.fresh.nodes, wire.Node{Skip: id - parent - 1, Frame: frame, Cut: uint8(cut)})
	}
	return id
}

func (d *dictionary) stack(s Stack) uint32 {
	if len(s.Frames) > wire.MaxDepth {
		s = Stack{Frames: s.Frames[:wire.MaxDepth], Cut: CutTooDeep}
	}
	var node uint32
	if s.Cut != Complete {
		node = d.node(0, 0, s.Cut)
	}
	shared := 0
	for s.Cut == d.lastCut && shared < min(len(s.Frames), len(d.lastFrames)) &&
		d.lastFrames[shared] == s.Frames[len(s.Frames)-1-shared] {
		node = d.lastNodes[shared]
		shared++
	}
	d.lastFrames, d.lastNodes, d.lastCut = d.lastFrames[:shared], d.lastNodes[:shared], s.Cut
	for _, f := range slices.Backward(s.Frames[:len(s.Frames)-shared]) {
		node = d.node(node, d.frame(f), Complete)
		d.lastFrames, d.lastNodes = append(d.lastFrames, f), append(d.lastNodes, node)
	}
	return node
}
