package query

import (
	"maps"
	"slices"

	"xtop/recorder"
	"xtop/recorder/internal/tally"
	"xtop/recorder/internal/wire"
)

// NoStack names the marker that stands in for a stack that was not taken.
const NoStack = "[no stack]"

// gpuTime is the run time of one work, and the stacks to share it among.
type gpuTime struct {
	work   work
	run    int64
	counts tally.Counts
	stacks map[uint32]stackShare // by branch
}

type stackShare struct{ run, weight float64 }

// runsOnGPU reports whether a kind's run is GPU time of its own. A graph's is that of its nodes.
func runsOnGPU(kind recorder.LaunchKind) bool {
	return kind != recorder.LaunchSync && kind != recorder.LaunchGraph
}

// byWork keeps a value for each work, across segments.
type byWork[T any] struct {
	create func(work) *T
	all    []*T
	known  map[work]*T
}

// in returns a lookup by the ids of one segment.
func (m *byWork[T]) in(sel *selection) func(id uint32) *T {
	sel.loadDictionary()
	if m.known == nil {
		m.known = map[work]*T{}
	}
	byID := make([]*T, len(sel.works))
	return func(id uint32) *T {
		slot := entry(byID, id)
		if *slot == nil {
			w := *entry(sel.works, id)
			if m.known[w] == nil {
				m.known[w] = m.create(w)
				m.all = append(m.all, m.known[w])
			}
			*slot = m.known[w]
		}
		return *slot
	}
}

// addGPUTime shares each work's whole run time among its sampled stacks, so the profile adds up to the launch table.
func (b *builder) addGPUTime(s *Session, f Filter) {
	works := byWork[gpuTime]{create: func(w work) *gpuTime { return &gpuTime{work: w, stacks: map[uint32]stackShare{}} }}
	s.visit(f, func(sel *selection) {
		if len(sel.launchChunks) > 0 {
			b.enter(sel)
			b.addLaunches(sel, works.in(sel))
		}
	})
	for _, t := range works.all {
		f.adjust(&t.counts)
		if t.run = t.counts.Correct(t.run); t.run > 0 {
			b.Estimated = b.Estimated || t.counts.Sampled()
			b.share(t)
		}
	}
}

func (b *builder) addLaunches(sel *selection, timeOf func(work uint32) *gpuTime) {
	addRun := func(work uint32, run int64) {
		if t := timeOf(work); runsOnGPU(t.work.kind) {
			t.run += run
		}
	}
	addStack := func(s tally.SiteStack) {
		if t := timeOf(s.Work); runsOnGPU(t.work.kind) {
			leaf := b.stack(s.Stack, int64(s.Records))
			old := t.stacks[leaf]
			t.stacks[leaf] = stackShare{run: old.run + float64(s.Run), weight: old.weight + float64(s.Weight)}
		}
	}
	sel.eachLaunch(func(l *wire.Launch) {
		timeOf(l.Work).counts.Count(l)
		addRun(l.Work, tally.Scale(tally.RunOf(l), l.Weight))
		if l.Stack != 0 {
			addStack(tally.StackOf(l))
		}
	}, func(d *wire.Decoder, wanted func(uint32) bool) {
		sites, spans := wire.Get[tally.Counts](d, wire.TableSites), wire.Get[tally.Span](d, wire.TableSpans)
		stacks := wire.Get[tally.SiteStack](d, wire.TableSiteStacks)
		if d.Failed() {
			return
		}
		for _, site := range sites {
			if wanted(site.Lane) {
				timeOf(site.Work).counts.Merge(site)
			}
		}
		for _, span := range spans {
			if span.Stage == tally.Run && int(span.Site) < len(sites) && wanted(sites[span.Site].Lane) {
				addRun(sites[span.Site].Work, int64(span.Total))
			}
		}
		for _, s := range stacks {
			if wanted(s.Lane) {
				addStack(s)
			}
		}
	})
}

func (b *builder) share(t *gpuTime) {
	kernel := b.label(location{function: Function{Kind: recorder.FrameGPU, Name: t.work.name}})
	var sum stackShare
	for _, s := range t.stacks {
		sum.run, sum.weight = sum.run+s.run, sum.weight+s.weight
	}
	if sum.weight == 0 {
		sum.weight = 1
		t.stacks = map[uint32]stackShare{b.noStack(): {weight: 1}}
	}
	whole, part := sum.run, func(s stackShare) float64 { return s.run }
	if whole == 0 { // only untimed launches had stacks
		whole, part = sum.weight, func(s stackShare) float64 { return s.weight }
	}
	// Rounding the running sum, not each part, makes the parts add up exactly.
	var given int64
	var covered float64
	callers := slices.Sorted(maps.Keys(t.stacks))
	for i, caller := range callers {
		covered += part(t.stacks[caller])
		upTo := min(t.run, int64(float64(t.run)*(covered/whole)+0.5))
		if i == len(callers)-1 {
			upTo = t.run
		}
		if upTo > given {
			leaf := b.tree.child(caller, kernel)
			b.tree.branches[leaf].self += upTo - given
			given = upTo
		}
	}
	b.Total += t.run
}
