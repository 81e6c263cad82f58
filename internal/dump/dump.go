// Package dump shows what every thread of a job is doing now. It injects nothing, and stops only the threads whose
// stacks cannot be read otherwise.
package dump

import (
	"cmp"
	"fmt"
	"slices"
)

// Options chooses the form of a dump.
type Options struct {
	JSON bool
	// Interpreter keeps the native frames of the Python interpreter.
	Interpreter bool
}

// A report is a whole dump. Its text is safe to print.
type report struct {
	Processes []process `json:"processes"`
	Groups    []group   `json:"stacks"`
}

type process struct {
	PID     int      `json:"pid"`
	PPID    int      `json:"ppid"`
	Rank    *int     `json:"rank"`
	Name    string   `json:"name"`
	Command []string `json:"command"`
	Python  string   `json:"python,omitempty"`
	Note    string   `json:"note,omitempty"`
}

type thread struct {
	PID  int    `json:"pid"`
	TID  int    `json:"tid"`
	Name string `json:"name"`
}

// A stack is what a thread is doing.
type stack struct {
	State       string  `json:"state"`
	WaitChannel string  `json:"wait_channel,omitempty"`
	Frames      []frame `json:"frames"` // leaf first
	Cut         string  `json:"cut,omitempty"`
	Note        string  `json:"note,omitempty"`
}

type frame struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Module string `json:"module,omitempty"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
}

// A group is the threads, of any process, that are doing the same.
type group struct {
	Threads []thread `json:"threads"`
	stack
}

// merge joins the groups with equal stacks. In a hung job the odd one out matters most, so main threads come
// first, then those that run Python, and among equals the smaller group.
func merge(singles []group) []group {
	groups := []group{}
	index := map[string]int{}
	for _, g := range singles {
		key := fmt.Sprintf("%#v", g.stack)
		if i, ok := index[key]; ok {
			groups[i].Threads = append(groups[i].Threads, g.Threads...)
		} else {
			index[key] = len(groups)
			groups = append(groups, g)
		}
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Or(a.tier()-b.tier(), len(a.Threads)-len(b.Threads)) })
	return groups
}

func (g *group) tier() int {
	switch {
	case slices.ContainsFunc(g.Threads, func(t thread) bool { return t.TID == t.PID }):
		return 0
	case slices.ContainsFunc(g.Frames, func(f frame) bool { return f.Kind == "python" }):
		return 1
	}
	return 2
}
