package convert

import (
	"bufio"
	"encoding/json"
	"slices"

	"xtop/recorder"
	"xtop/recorder/query"
)

type speedscopeFrame struct {
	Name string `json:"name"`
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

type speedscopeProfile struct {
	Type       string  `json:"type"`
	Name       string  `json:"name"`
	Unit       string  `json:"unit"`
	StartValue int64   `json:"startValue"`
	EndValue   int64   `json:"endValue"`
	Samples    [][]int `json:"samples"`
	Weights    []int64 `json:"weights"`
}

func writeSpeedscope(w *bufio.Writer, p *profile) error {
	out := speedscopeProfile{Type: "sampled", Name: p.title(), Unit: "none", EndValue: p.Total, Samples: [][]int{}, Weights: []int64{}}
	if p.IsTime() || p.IsBytes() {
		out.Unit = p.measure().Unit
	}
	frames := table[speedscopeFrame]{keys: []speedscopeFrame{}}
	eachStack(p.tree(true), func(n *query.Node) int {
		// speedscope tells frames apart by line, which would cut a native function into slivers.
		if n.Kind != recorder.FramePython {
			return frames.id(speedscopeFrame{Name: n.Name})
		}
		return frames.id(speedscopeFrame{n.Name, n.File, n.Line})
	}, func(stack []int, weight int64) {
		out.Samples, out.Weights = append(out.Samples, slices.Clone(stack)), append(out.Weights, weight)
	})
	return json.NewEncoder(w).Encode(map[string]any{
		"$schema": "https://www.speedscope.app/file-format-schema.json", "exporter": "xtop", "name": p.title(),
		"shared": map[string]any{"frames": frames.keys}, "profiles": []speedscopeProfile{out},
	})
}
