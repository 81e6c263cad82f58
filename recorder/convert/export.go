// Package convert opens the profiles of other tools as sessions, and writes sessions in their formats.
package convert

import (
	"bufio"
	"io"
	"strings"

	"xtop/internal/fault"
	"xtop/recorder"
	"xtop/recorder/query"
)

// A Selection is the part of a session to export.
type Selection struct {
	Filter query.Filter
	Weight query.Weight
	Shape  query.FlameOptions
}

// A Format is a kind of file that Export writes.
type Format struct {
	Name      string
	Extension string
	Binary    bool

	write func(*bufio.Writer, *profile) error // nil for a timeline
}

// Formats lists what Export writes.
func Formats() []Format {
	return []Format{
		{Name: "folded", Extension: ".folded", write: writeFolded},
		{Name: "pprof", Extension: ".pb.gz", Binary: true, write: writePprof},
		{Name: "svg", Extension: ".svg", write: writeSVG},
		{Name: "speedscope", Extension: ".speedscope.json", write: writeSpeedscope},
		{Name: "perfetto", Extension: ".pftrace", Binary: true},
		{Name: "otlp", Extension: ".otlp.pb", Binary: true, write: writeOTLP},
	}
}

// FormatNames lists the names of Formats.
func FormatNames() (names []string) {
	for _, f := range Formats() {
		names = append(names, f.Name)
	}
	return names
}

// FormatNamed finds one of Formats.
func FormatNamed(name string) (Format, error) {
	for _, f := range Formats() {
		if f.Name == name {
			return f, nil
		}
	}
	return Format{}, fault.New("Choose one of: "+strings.Join(FormatNames(), ", ")+".", "there is no format named %q", name)
}

// Export writes a selection. If that is empty the file is still valid, and why says what is missing.
func (f Format) Export(w io.Writer, s *query.Session, sel Selection) (why string, err error) {
	out, empty := bufio.NewWriterSize(w, 64<<10), false
	if f.write == nil {
		empty, err = writePerfetto(out, s, sel.Filter)
	} else {
		p := newProfile(s, sel)
		empty, err = p.Total == 0, f.write(out, p)
	}
	if err != nil {
		return "", err
	}
	if empty {
		why = s.WhyEmpty(sel.Filter, sel.Weight)
	}
	return why, out.Flush()
}

// A profile is the stacks to export, with what the formats say about them.
type profile struct {
	*query.Profile
	Selection
	overview query.Overview
}

func newProfile(s *query.Session, sel Selection) *profile {
	return &profile{Profile: s.Profile(sel.Filter, sel.Weight), Selection: sel, overview: s.Overview()}
}

// tree returns the flame graph, in which every weight belongs to some frame.
func (p *profile) tree(lines bool) *query.Node {
	shape := p.Shape
	shape.Lines = shape.Lines || lines
	root := p.Flame(shape)
	if root.Self > 0 {
		hidden := &query.Node{Function: &query.Function{Kind: recorder.FrameMarker, Name: "[hidden]"}, Place: root.Place, Self: root.Self, Total: root.Self}
		root.Children, root.Self = append(root.Children[:len(root.Children):len(root.Children)], hidden), 0
	}
	return root
}

// eachStack yields the stacks that have a weight, root first, with each frame as id gives it. The slice is reused.
func eachStack[T any](root *query.Node, id func(*query.Node) T, yield func(stack []T, weight int64)) {
	var walk func(stack []T, nodes []*query.Node)
	walk = func(stack []T, nodes []*query.Node) {
		for _, n := range nodes {
			stack := append(stack, id(n))
			if n.Self > 0 {
				yield(stack, n.Self)
			}
			walk(stack, n.Children)
		}
	}
	walk(nil, root.Children)
}

// measure names the weight as pprof and OTLP do.
func (p *profile) measure() recorder.Measure {
	m := recorder.Measure{Name: strings.ToLower(strings.NewReplacer(" time", "", " ", "_", "-", "_").Replace(p.Name())), Unit: recorder.Count}
	switch {
	case p.Measure.Name != "":
		return p.Measure
	case p.IsSamples():
		m.Name = "samples"
	case p.Profile.Weight == query.Allocated:
		m.Name = "alloc_space"
	case p.Profile.Weight == query.Live:
		m.Name = "inuse_space"
	}
	if p.IsTime() {
		m.Unit = recorder.Nanoseconds
	} else if p.IsBytes() {
		m.Unit = recorder.Bytes
	}
	return m
}

var cpuMeasure = recorder.Measure{Name: "cpu", Unit: recorder.Nanoseconds}

// period returns the mean time that a CPU sample stands for, or 0.
func (p *profile) period() int64 {
	if !p.IsSamples() || p.Total == 0 {
		return 0
	}
	return int64(p.CPUTime) / p.Total
}

// times returns the start of the selection in Unix nanoseconds and its length, each 0 when it is not known.
func (p *profile) times() (start, length int64) {
	o := p.overview
	from, to := o.Span(p.Filter)
	if !o.Wall.IsZero() {
		start = o.Wall.Add(from.Sub(o.Start)).UnixNano()
	}
	if o.Lasted() {
		length = int64(to - from)
	}
	return start, length
}

// title says what was profiled.
func (p *profile) title() string {
	title := p.Name()
	if p.IsSamples() {
		title = "CPU samples"
	}
	if p.overview.Target != "" {
		title = p.overview.Target + ": " + title
	}
	if who := p.Filter.Who(); who != "" {
		title += ", " + who
	}
	return title
}

// A table numbers keys from 0, in the order in which they come.
type table[K comparable] struct {
	ids  map[K]int
	keys []K
}

func (t *table[K]) add(key K) (id int, added bool) {
	id, ok := t.ids[key]
	if !ok {
		if t.ids == nil {
			t.ids = map[K]int{}
		}
		id, t.ids[key], t.keys = len(t.keys), len(t.keys), append(t.keys, key)
	}
	return id, !ok
}

func (t *table[K]) id(key K) int {
	id, _ := t.add(key)
	return id
}
