package convert

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// writeFolded writes a line "root;…;leaf COUNT" for each stack, in order of name. The count is samples, or
// microseconds for a weight of time. A Python frame is "function (file:line)", and a semicolon in a name becomes \x3b.
func writeFolded(w *bufio.Writer, p *profile) error {
	out := folder{out: w, unit: 1}
	if p.IsTime() {
		out.unit = int64(time.Microsecond)
	}
	out.carried = out.unit / 2
	out.walk(nil, p.tree(true).Children)
	return nil
}

type folder struct {
	out  *bufio.Writer
	unit int64
	// carried is what rounding has left over. It goes to the next line, so that the lines add up to the total.
	carried int64
}

// walk merges the nodes that print alike, as the lines of a native function do.
func (f *folder) walk(prefix []byte, nodes []*query.Node) {
	type merged struct {
		self     int64
		children []*query.Node
	}
	byLabel := map[string]merged{}
	for _, n := range nodes {
		name := label(n.Function)
		m := byLabel[name]
		byLabel[name] = merged{m.self + n.Self, append(m.children, n.Children...)}
	}
	for _, name := range slices.Sorted(maps.Keys(byLabel)) {
		prefix := append(prefix, name...)
		f.carried += byLabel[name].self
		if f.carried >= f.unit {
			fmt.Fprintf(f.out, "%s %d\n", prefix, f.carried/f.unit)
			f.carried %= f.unit
		}
		f.walk(append(prefix, ';'), byLabel[name].children)
	}
}

func label(fn *query.Function) string {
	name := fn.Name
	if fn.Kind == recorder.FramePython && fn.File != "" {
		name = fmt.Sprintf("%s (%s:%d)", fn.Name, fn.File, fn.Line)
	}
	if name == "" {
		return "[unnamed]"
	}
	return strings.ReplaceAll(name, ";", `\x3b`)
}
