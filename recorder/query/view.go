package query

import (
	"cmp"
	"regexp"
	"slices"

	"xtop/recorder"
)

// FlameOptions say how stacks are shown.
type FlameOptions struct {
	Invert        bool     // leaves at the root; only Flame heeds it
	FoldRecursion bool     // a function that calls itself appears once
	Interpreter   bool     // keep the interpreter's own frames
	Lines         bool     // each line of a function is a Function of its own
	Hide          []string // names of functions whose time goes to their callers
}

// A Function is what frames merge by. It is comparable, and the same from one Profile to the next.
type Function struct {
	Kind recorder.FrameKind
	Name string
	File string // set for Python, where names repeat from file to file, and with FlameOptions.Lines
	Line int    // set with FlameOptions.Lines
}

// A Place says where a Function is. Of several, it is the one with the most weight.
type Place struct {
	Module  string // the path of the file of machine code
	File    string
	Line    int
	Inlined bool
}

// A Node is a frame of a flame graph. The root is named "all".
type Node struct {
	*Function
	Place       *Place // never nil
	Self, Total int64
	Children    []*Node // by name
}

// A Row is a function's weight over all stacks. A stack adds to Total once, however often the function is on it.
type Row struct {
	Function
	Place       Place
	Self, Total int64
}

// A Match is the result of a search.
type Match struct {
	Functions int   // how many match
	Total     int64 // the weight of the stacks that hold one, each counted once
}

// A view is a profile's tree with its locations merged into functions, as FlameOptions ask.
type view struct {
	options   FlameOptions
	functions []Function // the labels of tree; 0 is the root's
	places    []Place    // by location
	tree      tree
	totals    []int64
	// The location with the most weight.
	branchPlace, functionPlace []heaviest
}

type heaviest struct {
	place  *Place
	weight int64
}

func (h *heaviest) offer(place *Place, weight int64) {
	if h.place == nil || weight > h.weight {
		*h = heaviest{place, weight}
	}
}

func (p *Profile) viewFor(o FlameOptions) *view {
	p.mu.Lock()
	defer p.mu.Unlock()
	if v := p.view; v == nil || v.options.FoldRecursion != o.FoldRecursion || v.options.Interpreter != o.Interpreter ||
		v.options.Lines != o.Lines || !slices.Equal(v.options.Hide, o.Hide) {
		o.Hide = slices.Clone(o.Hide)
		p.view = newView(p, o)
	}
	return p.view
}

// labelLocations returns the function of each location, or 0 for one that is hidden.
func (v *view) labelLocations(locations []location) []uint32 {
	labels, ids := make([]uint32, len(locations)), map[Function]uint32{}
	v.functions, v.places = []Function{{Kind: recorder.FrameMarker, Name: "all"}}, make([]Place, len(locations))
	for i, l := range locations {
		fn := l.function
		v.places[i] = Place{Module: l.module, File: fn.File, Line: l.line, Inlined: l.inlined}
		if slices.Contains(v.options.Hide, fn.Name) {
			continue
		}
		if v.options.Lines {
			fn.Line = l.line
		} else if fn.Kind != recorder.FramePython {
			fn.File = ""
		}
		if ids[fn] == 0 {
			ids[fn] = uint32(len(v.functions))
			v.functions = append(v.functions, fn)
		}
		labels[i] = ids[fn]
	}
	return labels
}

func newView(p *Profile, o FlameOptions) *view {
	v := &view{options: o, tree: newTree()}
	labels, weights := v.labelLocations(p.locations), p.tree.totals()
	v.branchPlace = make([]heaviest, 1)
	locationWeights := make([]int64, len(p.locations))
	mapped := make([]uint32, len(p.tree.branches))
	for i, b := range p.tree.branches {
		if i == 0 || weights[i] == 0 {
			continue
		}
		at, label, weight := mapped[b.parent], labels[b.label], weights[i]
		folded := p.locations[b.label].interpreter && !o.Interpreter
		if !folded {
			mapped[i] = v.descend(at, label, &v.places[b.label], weight)
			at = mapped[i]
			locationWeights[b.label] += weight
		} else if mapped[i] = at; at == 0 && b.self > 0 {
			// A stack of nothing but the interpreter keeps its leaf, or its samples would have no row.
			at = v.descend(at, label, &v.places[b.label], b.self)
		}
		v.tree.branches[at].self += b.self
	}
	v.functionPlace = make([]heaviest, len(v.functions))
	for i, label := range labels {
		v.functionPlace[label].offer(&v.places[i], locationWeights[i])
	}
	v.tree.byLabel, v.totals = nil, v.tree.totals()
	return v
}

func (v *view) descend(at, label uint32, place *Place, weight int64) uint32 {
	if label == 0 || v.options.FoldRecursion && v.tree.branches[at].label == label {
		return at
	}
	at = v.tree.child(at, label)
	if int(at) == len(v.branchPlace) {
		v.branchPlace = append(v.branchPlace, heaviest{})
	}
	v.branchPlace[at].offer(place, weight)
	return at
}

// Flame returns the tree of calls.
func (p *Profile) Flame(o FlameOptions) *Node {
	v := p.viewFor(o)
	if !o.Invert {
		return v.nodes(&v.tree, v.totals, func(i int) *Place { return v.branchPlace[i].place })
	}
	inverted := v.invert()
	return v.nodes(&inverted, inverted.totals(), func(i int) *Place { return v.functionPlace[inverted.branches[i].label].place })
}

// maxInverted bounds an inverted tree, in which stacks share few branches. Past it the lightest stacks, which are far
// narrower than a cell, stop short of their root.
var maxInverted = 1 << 20

func (v *view) invert() tree {
	branches := v.tree.branches
	var leaves []uint32
	for i, b := range branches {
		if b.self != 0 {
			leaves = append(leaves, uint32(i))
		}
	}
	slices.SortFunc(leaves, func(a, b uint32) int { return cmp.Compare(branches[b].self, branches[a].self) })
	inverted := newTree()
	for _, leaf := range leaves {
		var at uint32
		if leaf != 0 {
			at = inverted.child(0, branches[leaf].label)
		}
		for i := branches[leaf].parent; i != 0; i = branches[i].parent {
			next, ok := inverted.childWithin(maxInverted, at, branches[i].label)
			if !ok {
				break
			}
			at = next
		}
		inverted.branches[at].self += branches[leaf].self
	}
	return inverted
}

func compareFunctions(a, b *Function) int {
	if c := cmp.Compare(a.Name, b.Name); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Kind, b.Kind))
}

func (v *view) nodes(t *tree, totals []int64, placeOf func(branch int) *Place) *Node {
	nodes, counts := make([]Node, len(t.branches)), make([]int32, len(t.branches))
	for _, b := range t.branches[1:] {
		counts[b.parent]++
	}
	children := make([]*Node, len(nodes))
	for i, b := range t.branches {
		nodes[i] = Node{Function: &v.functions[b.label], Place: placeOf(i), Self: b.self, Total: totals[i]}
		if n := counts[i]; n > 0 {
			nodes[i].Children, children = children[:0:n], children[n:]
		}
		if i > 0 {
			nodes[b.parent].Children = append(nodes[b.parent].Children, &nodes[i])
		}
	}
	nodes[0].Place = &Place{}
	for i := range nodes {
		slices.SortFunc(nodes[i].Children, func(a, b *Node) int { return compareFunctions(a.Function, b.Function) })
	}
	return &nodes[0]
}

// rows adds up the branches by the function that group gives them, where 0 leaves one out. A branch below another of
// its group adds nothing to Total, so each stack counts once.
func (v *view) rows(group func(branch) uint32) []Row {
	branches := v.tree.branches
	firstChild, nextSibling := make([]uint32, len(branches)), make([]uint32, len(branches))
	for i := 1; i < len(branches); i++ {
		nextSibling[i], firstChild[branches[i].parent] = firstChild[branches[i].parent], uint32(i)
	}
	rows, open := make([]Row, len(v.functions)), make([]int, len(v.functions))
	var walk func(parent uint32)
	walk = func(parent uint32) {
		for i := firstChild[parent]; i != 0; i = nextSibling[i] {
			g := group(branches[i])
			rows[g].Self += branches[i].self
			if open[g]++; open[g] == 1 {
				rows[g].Total += v.totals[i]
			}
			walk(i)
			open[g]--
		}
	}
	walk(0)
	found := rows[:0]
	for g, row := range rows {
		if g != 0 && row.Total > 0 {
			row.Function, row.Place = v.functions[g], *v.functionPlace[g].place
			found = append(found, row)
		}
	}
	return found
}

func sortRows(rows []Row, first func(Row) int64) []Row {
	slices.SortFunc(rows, func(a, b Row) int {
		if c := cmp.Or(cmp.Compare(first(b), first(a)), cmp.Compare(b.Total, a.Total)); c != 0 {
			return c
		}
		return compareFunctions(&a.Function, &b.Function)
	})
	return rows
}

// Top returns a row for each function, by Self and then Total, largest first.
func (p *Profile) Top(o FlameOptions) []Row {
	return sortRows(p.viewFor(o).rows(func(b branch) uint32 { return b.label }), func(r Row) int64 { return r.Self })
}

// Neighbours returns the direct callers and callees of fn, by the Total that passes between them and fn.
func (p *Profile) Neighbours(fn Function, o FlameOptions) (callers, callees []Row) {
	v := p.viewFor(o)
	label := slices.Index(v.functions, fn)
	if label < 0 {
		return nil, nil
	}
	edges := func(end func(caller, callee uint32) (near, far uint32)) []Row {
		return sortRows(v.rows(func(b branch) uint32 {
			if near, far := end(v.tree.branches[b.parent].label, b.label); int(near) == label {
				return far
			}
			return 0
		}), func(r Row) int64 { return r.Total })
	}
	return edges(func(caller, callee uint32) (uint32, uint32) { return callee, caller }),
		edges(func(caller, callee uint32) (uint32, uint32) { return caller, callee })
}

// Search finds the functions whose name matches.
func (p *Profile) Search(pattern *regexp.Regexp, o FlameOptions) Match {
	v := p.viewFor(o)
	const unseen, matches, differs = 0, 1, 2
	var m Match
	verdicts, inside := make([]uint8, len(v.functions)), make([]bool, len(v.tree.branches))
	for i := 1; i < len(inside); i++ {
		b := v.tree.branches[i]
		if verdicts[b.label] == unseen {
			if verdicts[b.label] = differs; pattern.MatchString(v.functions[b.label].Name) {
				verdicts[b.label] = matches
				m.Functions++
			}
		}
		if inside[i] = inside[b.parent] || verdicts[b.label] == matches; inside[i] {
			m.Total += b.self
		}
	}
	return m
}
