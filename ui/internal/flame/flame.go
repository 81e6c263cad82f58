// Package flame is the flame graph, with its root on top.
package flame

import (
	"cmp"
	"slices"

	"xtop/recorder/query"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/view"
)

// A zoom is one step of the zoom stack.
type zoom struct {
	path path
	name string // of the frame that the user chose, which a folded chain may start above
	// under, if not 0, keeps only the children below this share of the frame: those that were merged.
	under float64
	open  int  // the length of the folded chain that was opened
	auto  bool // made to show a match, and undone for the next
}

// A View is the flame graph's tab.
type View struct {
	snap   *data.Snapshot
	zooms  []zoom
	cursor path // outlives its frame, which may come back
	trail  path // the deepest that the cursor has been on this branch
	wanted *query.Function
	match  int // the match that the cursor went to last, from 1

	unfolded bool
	level    folding
	top      *frame
	graph    *graph
	stale    bool

	area     canvas.Canvas
	scroll   int
	scrolled bool // by the wheel, away from the cursor

	searched string
	matches  map[string]bool
}

var _ view.View = (*View)(nil)

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) {
	old := v.snap
	v.snap = s
	if old == nil || old.Flame.Root != s.Flame.Root || old.Flame.Baseline != s.Flame.Baseline {
		v.stale, v.matches = true, nil
	}
	if old != nil && old.Search.Text != s.Search.Text {
		v.match = 0
	}
	if old != nil && !sameShape(old, s) {
		v.reshape(old)
	}
	if s.Flame.Root == nil {
		v.graph = nil
		return
	}
	if v.wanted != nil {
		if nodes := heaviest(s.Flame.Root, *v.wanted); nodes != nil {
			v.reveal(nodes)
		}
		v.wanted = nil
	}
	v.lay()
}

func sameShape(a, b *data.Snapshot) bool {
	x, y := a.Options, b.Options
	return a.Weight == b.Weight && x.Invert == y.Invert && x.FoldRecursion == y.FoldRecursion &&
		x.Interpreter == y.Interpreter && x.Lines == y.Lines && slices.Equal(x.Hide, y.Hide)
}

// reshape carries the cursor and the zoom over to a tree in which paths are spelt differently.
func (v *View) reshape(old *data.Snapshot) {
	v.relay()
	root := v.snap.Flame.Root
	carry := func(p path) path {
		p = slices.DeleteFunc(slices.Clone(p), func(fn query.Function) bool {
			return fn == mergedFunction || slices.Contains(v.snap.Options.Hide, fn.Name)
		})
		if root == nil || len(p) == 0 {
			return nil
		}
		nodes := p.resolve(root)
		if len(nodes) <= len(p) {
			if found := heaviest(root, query.Function{Name: p[len(p)-1].Name}); found != nil {
				nodes = found
			}
		}
		return pathOf(nodes)
	}
	zoomed := carry(v.zoom().path)
	v.zooms = nil
	if len(zoomed) > 0 && old.Options.Invert == v.snap.Options.Invert {
		v.zooms = []zoom{{path: zoomed, name: zoomed[len(zoomed)-1].Name}}
	}
	v.moveTo(carry(v.cursor))
}

func (v *View) zoom() zoom {
	if len(v.zooms) == 0 {
		return zoom{}
	}
	return v.zooms[len(v.zooms)-1]
}

// relay forgets the layout.
func (v *View) relay() { v.top, v.level, v.stale = nil, foldNone, true }

// lay brings the graph up to date.
func (v *View) lay() {
	if !v.stale || v.snap.Flame.Root == nil {
		return
	}
	v.stale = false
	z, width := v.zoom(), max(v.area.W, 1)
	var frames []*frame
	baseline := v.snap.Flame.Baseline
	for i, node := range z.path.resolve(v.snap.Flame.Root) {
		if i > 0 {
			baseline = childOf(baseline, *node.Function)
		}
		frames = append(frames, &frame{node: node, baseline: baseline, x1: width})
	}
	ancestors, top := frames[:len(frames)-1], frames[len(frames)-1]
	whole := top.node
	if z.under > 0 && len(ancestors) == len(z.path) {
		top.node = lighterChildren(whole, z.under)
	}
	top.place(v.top, float64(width)/float64(max(top.node.Total, 1)))
	top.node, v.top = whole, top
	v.fold(func(level folding) *graph { return arrange(ancestors, top, z.open, level) })
}

// fold tightens the folding until the graph fits, and loosens it only when that leaves rows to spare, so that a live
// graph does not flip between two levels.
func (v *View) fold(at func(folding) *graph) {
	v.graph = at(v.level)
	for !v.unfolded && v.level < foldAll && v.graph.readable > v.area.H {
		v.level++
		v.graph = at(v.level)
	}
	for v.level > foldNone {
		looser := at(v.level - 1)
		if looser.readable > v.area.H-v.area.H/6 {
			return
		}
		v.level, v.graph = v.level-1, looser
	}
}

func lighterChildren(n *query.Node, share float64) *query.Node {
	part := &query.Node{Function: n.Function, Place: n.Place}
	for _, child := range n.Children {
		if data.Share(child.Total, n.Total) < share {
			part.Children = append(part.Children, child)
			part.Total += child.Total
		}
	}
	return part
}

func (v *View) moveTo(p path) {
	v.cursor, v.scrolled = p, false
	if !v.trail.within(p) {
		v.trail = p
	}
}

// reveal moves the cursor to the last of some nodes, and zooms just enough for its label to be read.
func (v *View) reveal(nodes []*query.Node) {
	p := pathOf(nodes)
	for len(v.zooms) > 0 && (v.zoom().auto || v.zoom().under > 0 || !p.within(v.zoom().path)) {
		v.zooms = v.zooms[:len(v.zooms)-1]
		v.relay()
	}
	depth := len(v.zoom().path)
	for depth < len(p) && data.Share(nodes[len(p)].Total, nodes[depth].Total)*float64(max(v.area.W, 80)) < labelWidth {
		depth++
	}
	if depth > len(v.zoom().path) {
		v.zooms = append(v.zooms, zoom{path: p[:depth], name: p[depth-1].Name, auto: true})
		v.relay()
	}
	v.moveTo(p)
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool {
	if v.graph == nil {
		return false
	}
	defer v.lay()
	b, _ := v.graph.locate(v.cursor)
	switch action {
	case keys.Open:
		v.zoomInto(b)
	case keys.Back:
		if len(v.zooms) == 0 {
			return false
		}
		v.zooms = v.zooms[:len(v.zooms)-1]
		v.relay()
	case keys.Reset:
		v.zooms = nil
		v.relay()
	case keys.Chains:
		v.unfolded = !v.unfolded
		v.relay()
	case keys.NextMatch, keys.PrevMatch:
		v.nextMatch(action == keys.NextMatch)
	default:
		if b = v.neighbour(b, action); b == nil {
			return false
		}
		v.moveTo(b.path())
	}
	v.scrolled = false
	return true
}

func (v *View) zoomInto(b *box) {
	z := zoom{path: b.path(), name: b.frames[b.title()].node.Name}
	switch {
	case b.last().merged > 0:
		z.path = z.path[:len(z.path)-1]
		z.under = data.Share(v.top.node.Total, b.parent.last().node.Total) / float64(max(v.area.W, 1))
		if v.zoom().under > 0 && b.parent.last() == v.top {
			z.under = v.zoom().under / 2
		}
	case b.ancestor:
		for len(v.zooms) > 0 && len(v.zoom().path) > len(z.path) {
			v.zooms = v.zooms[:len(v.zooms)-1]
		}
	default:
		z.path, z.open = z.path[:b.depth], len(b.frames)
		if z.open > v.area.H/2 {
			v.moveTo(z.path)
		}
	}
	if z.under > 0 || !slices.Equal(z.path, v.zoom().path) {
		v.zooms = append(v.zooms, z)
	}
	v.relay()
}

func (v *View) nextMatch(forward bool) {
	found := v.snap.Flame.Matches.Heaviest
	if len(found) == 0 {
		return
	}
	if forward {
		v.match = v.match%len(found) + 1
	} else if v.match = min(v.match-1, len(found)); v.match < 1 {
		v.match = len(found)
	}
	v.reveal(found[v.match-1])
}

// neighbour returns the box that a move leads to from b, or nil when the action is not a move.
func (v *View) neighbour(b *box, action keys.Action) *box {
	page, all := max(v.area.H-1, 1), len(v.graph.rows)
	switch action {
	case keys.Left, keys.Right:
		row := v.graph.rows[b.row]
		i := slices.Index(row, b) + 1
		if action == keys.Left {
			i -= 2
		}
		return row[min(max(i, 0), len(row)-1)]
	case keys.Up, keys.PageUp, keys.First:
		for n := (map[keys.Action]int{keys.Up: 1, keys.PageUp: page, keys.First: all})[action]; n > 0 && b.parent != nil; n-- {
			b = b.parent
		}
	case keys.Down, keys.PageDown, keys.Last:
		onTrail := v.trail.within(b.path())
		for n := (map[keys.Action]int{keys.Down: 1, keys.PageDown: page, keys.Last: all})[action]; n > 0 && len(b.children) > 0; n-- {
			b, onTrail = v.below(b, onTrail)
		}
	default:
		return nil
	}
	return b
}

// below returns the child of b that the cursor came up from, or else the heaviest.
func (v *View) below(b *box, onTrail bool) (*box, bool) {
	for _, child := range b.children {
		if onTrail && child.depth <= len(v.trail) && v.trail[child.depth-1] == *child.frames[0].node.Function {
			return child, true
		}
	}
	return slices.MaxFunc(b.children, func(a, b *box) int {
		return cmp.Or(cmp.Compare(b.last().merged, a.last().merged), cmp.Compare(a.frames[0].node.Total, b.frames[0].node.Total))
	}), false
}

// Click implements view.View.
func (v *View) Click(x, y int) bool {
	x, y, inside := v.area.Local(x, y)
	if !inside || v.graph == nil || v.scroll+y >= len(v.graph.rows) {
		return false
	}
	for _, b := range v.graph.rows[v.scroll+y] {
		if x >= b.x0() && x < b.x1() {
			v.moveTo(b.path())
			v.scrolled = true // the second click of a pair must find the box where it was
			return true
		}
	}
	return false
}

// Scroll implements view.View.
func (v *View) Scroll(rows int) { v.scroll, v.scrolled = v.scroll+rows, true }

// Selection implements view.View.
func (v *View) Selection() (query.Function, bool) {
	if v.graph == nil {
		return query.Function{}, false
	}
	b, f := v.graph.locate(v.cursor)
	return *f.node.Function, b.parent != nil && f.merged == 0
}

// Place returns where the selection is.
func (v *View) Place() query.Place {
	_, f := v.graph.locate(v.cursor)
	return *f.node.Place
}

// Select implements view.View.
func (v *View) Select(fn query.Function) {
	if current, ok := v.Selection(); !ok || current.Name != fn.Name || fn.File != "" && current.File != fn.File {
		v.wanted = &fn
	}
}

// Summary implements view.View.
func (v *View) Summary() string { return view.ProfileSummary(v.snap) }

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	hints := []keys.Hint{{Action: keys.Open, Text: "zoom"}, {Action: keys.Back, Text: "back"}, {Action: keys.Search, Text: "search"}}
	if v.snap.Search.Active() {
		hints = append(hints, keys.Hint{Action: keys.NextMatch, Text: "next match"})
	}
	hints = append(append(hints, view.WeightHint(v.snap)...), keys.Hint{Action: keys.Invert, Text: "invert"})
	if v.unfolded {
		return append(hints, keys.Hint{Action: keys.Chains, Text: "fold chains"})
	}
	if v.level > foldNone {
		return append(hints, keys.Hint{Action: keys.Chains, Text: "unfold chains"})
	}
	return hints
}
