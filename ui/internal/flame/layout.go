package flame

import (
	"math"
	"slices"
	"sort"

	"xtop/recorder/query"
)

// A frame is a node that is at least a cell wide, or the siblings that are not.
type frame struct {
	node     *query.Node
	baseline *query.Node // the same path in the baseline of a diff, or nil
	x0, x1   int
	children []*frame
	merged   int // the number of narrow siblings that this frame stands for; 0 for a node
}

var mergedFunction = query.Function{Kind: 0xff, Name: "…"}

// place gives the children of f their cells, at scale cells for each unit of weight. An edge stays where it was in
// the previous layout until it is off by a whole cell, so that a live graph holds still and costs few bytes.
func (f *frame) place(previous *frame, scale float64) {
	x, sum := f.x0, int64(0)
	narrow := &query.Node{Function: &mergedFunction, Place: &query.Place{}}
	merged := 0
	for _, child := range f.node.Children {
		width := float64(child.Total) * scale
		var old *frame
		if width >= 0.5 {
			old = previous.child(child.Function)
		}
		if x >= f.x1 || width < 1 && old == nil {
			narrow.Total += child.Total
			merged++
			continue
		}
		sum += child.Total
		next := &frame{node: child, baseline: childOf(f.baseline, *child.Function), x0: x, x1: max(f.edge(sum, old, scale), x+1)}
		next.place(old, scale)
		f.children, x = append(f.children, next), next.x1
	}
	if merged == 0 {
		return
	}
	if end := f.edge(sum+narrow.Total, previous.child(&mergedFunction), scale); end > x && float64(narrow.Total)*scale >= 0.5 {
		f.children = append(f.children, &frame{node: narrow, x0: x, x1: end, merged: merged})
	}
}

// edge returns the column at which the children of f that weigh sum end.
func (f *frame) edge(sum int64, old *frame, scale float64) int {
	exact := float64(f.x0) + float64(sum)*scale
	switch {
	case float64(f.node.Total-sum)*scale < 0.5:
		return f.x1
	case old != nil && math.Abs(float64(old.x1)-exact) < 1:
		return min(old.x1, f.x1)
	}
	return min(int(math.Round(exact)), f.x1)
}

func (f *frame) child(fn *query.Function) *frame {
	if f == nil {
		return nil
	}
	for _, child := range f.children {
		if *child.node.Function == *fn {
			return child
		}
	}
	return nil
}

func childOf(n *query.Node, fn query.Function) *query.Node {
	if n == nil {
		return nil
	}
	first := sort.Search(len(n.Children), func(i int) bool { return n.Children[i].Name >= fn.Name })
	for _, child := range n.Children[first:] {
		if child.Name != fn.Name {
			break
		}
		if *child.Function == fn {
			return child
		}
	}
	return nil
}

// A path names a frame by the functions from the root, which it leaves out, down to it.
type path []query.Function

func (p path) within(ancestor path) bool {
	return len(p) >= len(ancestor) && slices.Equal(p[:len(ancestor)], ancestor)
}

// resolve returns the root and the nodes of p, as far as they exist.
func (p path) resolve(root *query.Node) []*query.Node {
	nodes := []*query.Node{root}
	for _, fn := range p {
		child := childOf(nodes[len(nodes)-1], fn)
		if child == nil {
			break
		}
		nodes = append(nodes, child)
	}
	return nodes
}

func pathOf(nodes []*query.Node) path {
	p := make(path, len(nodes)-1)
	for i := range p {
		p[i] = *nodes[i+1].Function
	}
	return p
}

// heaviest returns the path to the heaviest node of a function. To stay quick it skips the lightest nodes.
func heaviest(root *query.Node, fn query.Function) (best []*query.Node) {
	floor := root.Total / 5000
	var visit func(nodes []*query.Node)
	visit = func(nodes []*query.Node) {
		for _, child := range nodes[len(nodes)-1].Children {
			switch {
			case child.Total <= floor:
			case child.Name == fn.Name && (fn.File == "" || child.File == fn.File):
				best, floor = append(slices.Clone(nodes), child), child.Total
			default:
				visit(append(nodes, child))
			}
		}
	}
	visit(append(make([]*query.Node, 0, 256), root))
	return best
}
