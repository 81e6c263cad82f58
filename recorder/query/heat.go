package query

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// Heat says how the selected processes used their memory, in the intervals that overlap a range. Sizes are bytes. Those
// of the whole are means over the intervals, in which merged recordings add up.
type Heat struct {
	Intervals     []HeatInterval // by end
	Length        time.Duration  // of an interval, on average
	Sources       []recorder.HeatSource
	Resident, Hot int64
	// Mappings are those of each process's last interval, by hot bytes and then by resident ones.
	Mappings []HeatMapping
	Far      []FarEstimate
	Forecast Forecast
}

// A HeatInterval is one round of measuring, in all of a session's processes.
type HeatInterval struct {
	Host          string
	End           recorder.Time
	Length        time.Duration
	Resident, Hot int64
}

// A HeatMapping is as it last was, but for its Hot and that of its cells, which are means.
type HeatMapping struct {
	recorder.HeatMapping
	Host string
	PID  int
	// Untouched is what no interval touched. Without cells, it supposes that each touched the same pages.
	Untouched int64
	Next      int64 // predicted to be touched in the next interval
	// Runs join the cells that were hot for over half, and NextRuns those that are predicted to be.
	Runs, NextRuns []recorder.HeatRange
}

// A heatRow is an interval of a process, with its rows.
type heatRow struct {
	wire.Heat
	wire.Heats
}

func (s *Session) eachHeat(f Filter, yield func(*selection, heatRow)) {
	f.TIDs = nil
	s.visit(f, func(sel *selection) {
		if len(sel.heatChunks) == 0 {
			return
		}
		wanted := sel.wantedLanes(false)
		read := func(d *wire.Decoder) {
			all := wire.GetHeats(d)
			for _, interval := range all.Intervals {
				row := heatRow{interval, wire.Heats{Mappings: take(&all.Mappings, interval.Mappings), Stacks: take(&all.Stacks, interval.Stacks)}}
				var cells, nodes uint32
				for _, m := range row.Heats.Mappings {
					cells, nodes = cells+m.Cells, nodes+m.Nodes
				}
				row.Cells, row.Nodes = take(&all.Cells, cells), take(&all.Nodes, nodes)
				if *entry(wanted, interval.Lane) && sel.times.Overlaps(interval.Times()) {
					yield(sel, row)
				}
			}
		}
		for _, c := range sel.heatChunks {
			if sel.times.Overlaps(c.Times) {
				sel.check(sel.file.decode(c, read))
			}
		}
	})
}

func kibibytes(n uint64) int64 { return int64(min(n, 1<<40)) << 10 }

// mappings returns the row's, with their cells and nodes.
func (row heatRow) mappings(sel *selection) (all []recorder.HeatMapping) {
	for _, m := range row.Heats.Mappings {
		own := recorder.HeatMapping{
			HeatRange: recorder.HeatRange{Start: m.Start << 10, End: (m.Start + m.Size) << 10, Resident: kibibytes(m.Resident), Hot: kibibytes(m.Hot)},
			Name:      *entry(sel.words, m.Name), Huge: kibibytes(m.Huge),
		}
		end := own.Start
		for _, c := range take(&row.Cells, m.Cells) {
			start := end + c.Gap<<10
			end = start + c.Size<<10
			own.Cells = append(own.Cells, recorder.HeatRange{Start: start, End: end, Resident: kibibytes(c.Resident), Hot: kibibytes(c.Hot)})
		}
		for _, node := range take(&row.Nodes, m.Nodes) {
			own.Nodes = append(own.Nodes, kibibytes(node.Resident))
		}
		all = append(all, own)
	}
	return all
}

// A heatProcess is what its intervals have shown so far.
type heatProcess struct {
	host     string
	pid      int
	rounds   map[int64]*HeatInterval // of its session, by end
	mappings []recorder.HeatMapping  // the last
	whole    map[uint64]*usage       // by the start of a mapping
	cells    map[uint64]*usage       // or of a cell
}

// add forgets what has been unmapped, so that memory stays bounded.
func (p *heatProcess) add(mappings []recorder.HeatMapping, length time.Duration, score *Forecast) {
	whole, cells := map[uint64]*usage{}, make(map[uint64]*usage, len(p.cells))
	for _, m := range mappings {
		if m.Cells == nil {
			score.judge(p.whole[m.Start], m.Hot)
		}
		whole[m.Start] = p.whole[m.Start].add(m.HeatRange, length)
		for _, c := range m.Cells {
			u := p.cells[c.Start]
			if u != nil && u.End != c.End {
				u = nil
			}
			score.judge(u, c.Hot)
			cells[c.Start] = u.add(c, length)
		}
	}
	p.mappings, p.whole, p.cells = mappings, whole, cells
}

// Heat adds up the heat probe's intervals. A filter by thread does not narrow it.
func (s *Session) Heat(f Filter) (h Heat) {
	type key struct {
		sessionID
		pid int
	}
	processes, sessions := map[key]*heatProcess{}, map[sessionID]map[int64]*HeatInterval{}
	s.eachHeat(f, func(sel *selection, row heatRow) {
		id, length := key{sel.file.session(), entry(sel.lanes, row.Lane).PID}, time.Duration(row.Times().To-row.Times().From+1)
		if sessions[id.sessionID] == nil {
			sessions[id.sessionID] = map[int64]*HeatInterval{}
		}
		rounds, mappings := sessions[id.sessionID], row.mappings(sel)
		if processes[id] == nil {
			processes[id] = &heatProcess{host: sel.file.host, pid: id.pid, rounds: rounds}
		}
		if rounds[row.Time] == nil {
			rounds[row.Time] = &HeatInterval{Host: sel.file.host, End: sel.file.origin + recorder.Time(1000*row.Time), Length: length}
		}
		for _, m := range mappings {
			rounds[row.Time].Resident += m.Resident
			rounds[row.Time].Hot += m.Hot
		}
		processes[id].add(mappings, length, &h.Forecast)
		if source := recorder.HeatSource(*entry(sel.words, row.Source)); !slices.Contains(h.Sources, source) {
			h.Sources = append(h.Sources, source)
		}
	})
	if len(processes) == 0 {
		return h
	}
	for _, rounds := range sessions {
		var resident, hot int64
		for _, r := range rounds {
			h.Intervals, resident, hot, h.Length = append(h.Intervals, *r), resident+r.Resident, hot+r.Hot, h.Length+r.Length
		}
		h.Resident, h.Hot = h.Resident+resident/int64(len(rounds)), h.Hot+hot/int64(len(rounds))
	}
	h.Length /= time.Duration(len(h.Intervals))
	slices.SortFunc(h.Intervals, func(a, b HeatInterval) int { return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Host, b.Host)) })
	var far farModel
	for _, p := range processes {
		for _, m := range p.mappings {
			described := p.describe(m, &far)
			h.Mappings, h.Forecast.Next = append(h.Mappings, described), h.Forecast.Next+described.Next
		}
	}
	slices.SortFunc(h.Mappings, func(a, b HeatMapping) int {
		return cmp.Or(cmp.Compare(b.Hot, a.Hot), cmp.Compare(b.Resident, a.Resident), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID), cmp.Compare(a.Start, b.Start))
	})
	cores := 1.0
	if cpu := s.Series(recorder.JobCPU, "", 0, f, 1)[0]; cpu.Known {
		cores = cpu.Value / 100
	}
	h.Far = far.estimates(cores)
	return h
}

func (p *heatProcess) describe(m recorder.HeatMapping, far *farModel) HeatMapping {
	whole := p.whole[m.Start]
	d := HeatMapping{HeatMapping: m, Host: p.host, PID: p.pid}
	d.Hot = whole.mean()
	parts := []*usage{whole}
	if m.Cells != nil {
		parts = nil
	}
	for i, c := range m.Cells {
		u := p.cells[c.Start]
		d.Cells[i].Hot, c.Hot, parts = u.mean(), u.predict(), append(parts, u)
		d.Runs, d.NextRuns = extendRuns(d.Runs, d.Cells[i]), extendRuns(d.NextRuns, c)
	}
	for _, u := range parts {
		d.Untouched, d.Next = d.Untouched+max(0, u.Resident-u.most), d.Next+u.predict()
		far.add(u, float64(whole.intervals)/float64(len(p.rounds)))
	}
	return d
}

func extendRuns(runs []recorder.HeatRange, c recorder.HeatRange) []recorder.HeatRange {
	n := len(runs)
	switch {
	case 2*c.Hot <= c.Resident:
	case n > 0 && runs[n-1].End == c.Start:
		runs[n-1] = recorder.HeatRange{Start: runs[n-1].Start, End: c.End, Resident: runs[n-1].Resident + c.Resident, Hot: runs[n-1].Hot + c.Hot}
	default:
		return append(runs, c)
	}
	return runs
}

// Nodes returns the resident bytes of the mappings by NUMA node.
func (h *Heat) Nodes() (nodes []int64) {
	for _, m := range h.Mappings {
		nodes = append(nodes, make([]int64, max(0, len(m.Nodes)-len(nodes)))...)
		for node, bytes := range m.Nodes {
			nodes[node] += bytes
		}
	}
	return nodes
}

// Method says in words where the figures come from, and what they cannot tell.
func (h *Heat) Method() string {
	switch located := slices.DeleteFunc(slices.Clone(h.Sources), func(s recorder.HeatSource) bool { return s == recorder.HeatReferenced }); {
	case len(located) == 0:
		return "totals per mapping, not located"
	case len(located) < len(h.Sources):
		return "located in some processes, totals per mapping in others"
	case located[0] == recorder.HeatDAMON:
		return "located by DAMON"
	}
	return "located by idle-page tracking"
}

// addHeat charges each stack its mean over its session's intervals.
func (b *builder) addHeat(s *Session, f Filter) {
	sums, rounds := map[sessionID]map[uint32]int64{}, map[sessionID]map[int64]bool{}
	var entered *selection
	s.eachHeat(f, func(sel *selection, row heatRow) {
		id := sel.file.session()
		if sums[id] == nil {
			sums[id], rounds[id] = map[uint32]int64{}, map[int64]bool{}
		}
		if rounds[id][row.Time] = true; sel != entered {
			entered = sel
			b.enter(sel)
		}
		for _, own := range row.Heats.Stacks {
			size := own.Hot
			if b.Weight == Cold {
				size = own.Cold
			}
			if size > 0 {
				sums[id][b.optionalStack(own.Stack, 1)] += kibibytes(size)
				b.Estimated = b.Estimated || own.Estimated
			}
		}
	})
	for id, own := range sums {
		for _, branch := range slices.Sorted(maps.Keys(own)) {
			b.charge(branch, int64(math.Round(float64(own[branch])/float64(len(rounds[id])))))
		}
	}
}
