package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"xtop/internal/format"
	"xtop/recorder/query"
)

// A callPath is a line of the pruned call tree: a run of calls through which most of its samples pass.
type callPath struct {
	Depth  int      `json:"depth"`
	Total  int64    `json:"total"`
	Frames []string `json:"frames"` // caller first
}

// heavyPaths returns the branches of the flame graph that hold at least a twentieth of it.
func heavyPaths(root *query.Node) []callPath {
	heavy := func(n *query.Node) []*query.Node {
		children := slices.DeleteFunc(slices.Clone(n.Children), func(c *query.Node) bool { return c.Total*20 < root.Total })
		slices.SortStableFunc(children, func(a, b *query.Node) int { return cmp.Compare(b.Total, a.Total) })
		return children
	}
	paths := []callPath{}
	var walk func(nodes []*query.Node, depth int)
	walk = func(nodes []*query.Node, depth int) {
		for _, n := range nodes {
			path, below := callPath{Depth: depth, Total: n.Total, Frames: []string{n.Name}}, heavy(n)
			for len(below) == 1 && below[0].Total*5 >= n.Total*4 {
				path.Frames, below = append(path.Frames, below[0].Name), heavy(below[0])
			}
			paths = append(paths, path)
			walk(below, depth+1)
		}
	}
	walk(heavy(root), 0)
	return paths
}

func writePaths(w io.Writer, paths []callPath, samples int64) {
	out := table{header: []string{"TOTAL", "CALL PATHS OVER 5%"}}
	for _, p := range paths {
		frames := slices.Clone(p.Frames)
		if len(frames) > 4 {
			frames = slices.Replace(frames, 1, len(frames)-2, "…")
		}
		for i := range frames {
			frames[i] = shortName(frames[i])
		}
		out.add(format.Percent(p.Total, samples), strings.Repeat("  ", p.Depth)+strings.Join(frames, " > "))
	}
	fmt.Fprintln(w)
	out.write(w)
}

// shortName keeps the end of a long name, less its template arguments: the start is a package or a namespace.
func shortName(name string) string {
	const width = 40
	if i := strings.IndexByte(name, '<'); i > 0 && strings.HasSuffix(name, ">") && ansi.StringWidth(name) > width && !strings.Contains(name, ">::") {
		name = name[:i] + "<…>"
	}
	if over := ansi.StringWidth(name) - width; over > 0 {
		return ansi.TruncateLeft(name, over+1, "…")
	}
	return name
}

// eachPath yields the call paths that have a weight of their own.
func eachPath(p *query.Profile, yield func(path []*query.Node, weight int64)) {
	var walk func(path []*query.Node, n *query.Node)
	walk = func(path []*query.Node, n *query.Node) {
		if n.Self > 0 {
			yield(path, n.Self)
		}
		for _, child := range n.Children {
			walk(append(path, child), child)
		}
	}
	walk(nil, p.Flame(query.FlameOptions{}))
}
