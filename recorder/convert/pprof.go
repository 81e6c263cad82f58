package convert

import (
	"bufio"
	"cmp"
	"math/bits"
	"slices"

	pprof "github.com/google/pprof/profile"

	"xtop/recorder"
	"xtop/recorder/query"
)

// A site is a line of a function in a module.
type site struct {
	query.Function
	module string
}

// pseudoModules stand for the file of a frame that has none, so that its kind survives.
var pseudoModules = map[recorder.FrameKind]string{recorder.FrameKernel: "[kernel.kallsyms]", recorder.FrameGPU: "[gpu]"}

func siteOf(n *query.Node) site {
	return site{*n.Function, cmp.Or(n.Place.Module, pseudoModules[n.Kind])}
}

func writePprof(w *bufio.Writer, p *profile) error {
	m := p.measure()
	out := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: m.Name, Unit: m.Unit}}, Comments: []string{p.title()}}
	out.TimeNanos, out.DurationNanos = p.times()
	if out.Period = p.period(); out.Period > 0 {
		out.PeriodType = &pprof.ValueType{Type: cpuMeasure.Name, Unit: cpuMeasure.Unit}
		out.SampleType = append(out.SampleType, out.PeriodType)
	}
	tables := pprofTables{Profile: out}
	var samples, given int64
	eachStack(p.tree(true), tables.location, func(stack []*pprof.Location, weight int64) {
		s := &pprof.Sample{Location: slices.Clone(stack), Value: []int64{weight}}
		slices.Reverse(s.Location)
		if out.Period > 0 {
			// Rounding the running sum makes the parts add up to the CPU time.
			samples += weight
			high, low := bits.Mul64(uint64(samples), uint64(p.CPUTime))
			upTo, _ := bits.Div64(high%uint64(p.Total), low, uint64(p.Total))
			s.Value, given = append(s.Value, int64(upTo)-given), int64(upTo)
		}
		out.Sample = append(out.Sample, s)
	})
	return out.Write(w)
}

type pprofTables struct {
	*pprof.Profile
	sites     table[site]
	functions table[[2]string]
	modules   table[string]
}

func (t *pprofTables) location(n *query.Node) *pprof.Location {
	at := siteOf(n)
	id, added := t.sites.add(at)
	if !added {
		return t.Location[id]
	}
	function, added := t.functions.add([2]string{at.Name, at.File})
	if added {
		t.Function = append(t.Function, &pprof.Function{ID: uint64(function + 1), Name: at.Name, Filename: at.File})
	}
	module, added := t.modules.add(at.module)
	if added { // the flags keep pprof from looking for the file
		t.Mapping = append(t.Mapping, &pprof.Mapping{
			ID: uint64(module + 1), File: at.module, HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		})
	}
	t.Location = append(t.Location, &pprof.Location{
		ID: uint64(id + 1), Mapping: t.Mapping[module], Line: []pprof.Line{{Function: t.Function[function], Line: int64(at.Line)}},
	})
	return t.Location[id]
}
