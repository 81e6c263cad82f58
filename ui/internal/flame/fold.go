package flame

import (
	"slices"
	"strings"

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

// title returns the index of the frame that a box is named after: its last that is not plumbing, or else its first.
func (b *box) title() int {
	for i, f := range slices.Backward(b.frames) {
		if b.ancestor || !isPlumbing(f) {
			return i
		}
	}
	return 0
}

// isPlumbing reports whether a frame is a private Python function or a decorator's wrapper, such as the two that
// stand before every forward of a PyTorch module.
func isPlumbing(f *frame) bool {
	name := f.node.Name[strings.LastIndexByte(f.node.Name, '.')+1:]
	private := strings.HasPrefix(name, "_") && !strings.HasSuffix(name, "__")
	return f.node.Kind == recorder.FramePython && (private || strings.HasPrefix(name, "wrap") || strings.HasPrefix(name, "decorate"))
}

// path returns the path of the frame that a box is named after.
func (b *box) path() path {
	p := make(path, b.depth+len(b.frames)-1)
	length := b.depth + b.title()
	for ; b.parent != nil; b = b.parent {
		for i, f := range b.frames {
			p[b.depth-1+i] = *f.node.Function
		}
	}
	return p[:length]
}

// folding says how hard chains are folded. A chain is a run of frames of one kind and, to a cell, of one width.
type folding int

const (
	foldNone folding = 0
	foldAll          = folding(len(allowances))
)

// allowances are the rows that a native and a Python chain may take at each level above foldNone. Python gives way
// last, because it is the code that the user wrote.
var allowances = [...]struct{ native, python int }{{16, 16}, {12, 16}, {9, 16}, {7, 16}, {5, 12}, {3, 8}, {2, 5}, {2, 3}, {2, 1}, {1, 1}}

// rows returns how many frames of a chain go on each of its rows. Plumbing joins the frame below it, and then the
// middle of the chain shares a row.
func (level folding) rows(chain []*frame) []int {
	rows := []int{0}
	for i, f := range chain {
		if rows[len(rows)-1]++; i < len(chain)-1 && (level == foldNone || !isPlumbing(f)) {
			rows = append(rows, 0)
		}
	}
	if level == foldNone {
		return rows
	}
	allowed := allowances[level-1].native
	if chain[0].node.Kind == recorder.FramePython {
		allowed = allowances[level-1].python
	}
	if len(rows) <= allowed {
		return rows
	}
	from, to, middle := allowed/2, len(rows)-(allowed-1)/2, 0
	for _, n := range rows[from:to] {
		middle += n
	}
	return slices.Replace(rows, from, to, middle)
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
		if !alone || next.node.Kind != first.node.Kind || next.node.Kind == recorder.FrameMarker || first.x1-next.x1 > 1 {
			break
		}
		chain = append(chain, next)
	}
	for i, n := range level.rows(chain) {
		next := g.add(parent, chain[:n])
		if i > 0 && len(parent.last().children) > 1 {
			g.add(parent, parent.last().children[1:])
		}
		parent, chain = next, chain[n:]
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
