package flame

import (
	"slices"

	"xtop/recorder"
)

// A box is one row's worth of a chain of frames: a single frame, or several folded together.
type box struct {
	frames   []*frame
	depth    int // the length of the path of frames[0]
	row      int
	parent   *box
	children []*box
	ancestor bool // above the zoomed frame
}

func (b *box) last() *frame { return b.frames[len(b.frames)-1] }
func (b *box) x0() int      { return b.frames[0].x0 }
func (b *box) x1() int      { return b.frames[0].x1 }

// path returns the path of the box's last frame.
func (b *box) path() path {
	p := make(path, b.depth+len(b.frames)-1)
	for ; b.parent != nil; b = b.parent {
		for i, f := range b.frames {
			p[b.depth-1+i] = *f.node.Function
		}
	}
	return p
}

// folding says how hard chains are folded. A chain is a run of frames of one kind and, to a cell, of one width.
type folding int

const (
	foldNone   folding = iota
	foldMiddle         // native chains keep their first and last frame
	foldTails          // native chains keep their first frame, and Python chains take a row
	foldAll            // every chain takes a row
)

// rows returns how many frames of a chain go on each of its rows.
func (level folding) rows(chain []*frame) []int {
	n, python := len(chain), chain[0].node.Kind == recorder.FramePython
	switch {
	case level == foldAll, level == foldTails && python:
		return []int{n}
	case level == foldTails && n > 2:
		return []int{1, n - 1}
	case level == foldMiddle && !python && n > 3:
		return []int{1, n - 2, 1}
	}
	return slices.Repeat([]int{1}, n)
}

// A graph is frames arranged in rows.
type graph struct {
	rows [][]*box
	// readable is the number of rows down to the last box that is wide enough for a label.
	readable int
}

const labelWidth = 5

func (g *graph) add(parent *box, frames []*frame) *box {
	b := &box{frames: frames, parent: parent}
	if parent != nil {
		b.depth, b.row = parent.depth+len(parent.frames), parent.row+1
		parent.children = append(parent.children, b)
	}
	if b.row == len(g.rows) {
		g.rows = append(g.rows, nil)
	}
	g.rows[b.row] = append(g.rows[b.row], b)
	if b.x1()-b.x0() >= labelWidth {
		g.readable = max(g.readable, b.row+1)
	}
	return b
}

// arrange puts the ancestors, from the root down, on at most two rows and top below them. The first open frames
// from top down are not folded.
func arrange(ancestors []*frame, top *frame, open int, level folding) *graph {
	g := &graph{}
	var parent *box
	for _, frames := range [][]*frame{ancestors[:min(len(ancestors), 1)], ancestors[min(len(ancestors), 1):]} {
		if len(frames) > 0 {
			parent = g.add(parent, frames)
			parent.ancestor = true
		}
	}
	g.descend(parent, top, max(open, 1), level)
	return g
}

func (g *graph) descend(parent *box, first *frame, open int, level folding) {
	chain := []*frame{first}
	for last := first; open <= 0 && len(last.children) > 0; last = chain[len(chain)-1] {
		next := last.children[0]
		alone := len(last.children) == 1 || len(last.children) == 2 && last.children[1].merged > 0
		if !alone || next.node.Kind != first.node.Kind || first.x1-next.x1 > 1 {
			break
		}
		chain = append(chain, next)
	}
	for _, n := range level.rows(chain) {
		parent, chain = g.add(parent, chain[:n]), chain[n:]
	}
	for _, child := range parent.last().children {
		g.descend(parent, child, open-1, level)
	}
}

// locate returns the box that holds the frame at p, or else its nearest ancestor's, and that frame.
func (g *graph) locate(p path) (*box, *frame) {
	b, i := g.rows[0][0], 0
	for _, fn := range p {
		if i+1 < len(b.frames) {
			if *b.frames[i+1].node.Function != fn {
				break
			}
			i++
			continue
		}
		next := slices.IndexFunc(b.children, func(c *box) bool { return *c.frames[0].node.Function == fn })
		if next < 0 {
			break
		}
		b, i = b.children[next], 0
	}
	return b, b.frames[i]
}
