package query

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Filter selects events. Its zero value selects all. An event must pass every field that is set.
type Filter struct {
	From, To recorder.Time // From is included and To is not
	PIDs     []int
	TIDs     []int
	Ranks    []int
	GPUs     []int    // by Device.Index; CPU samples pass
	Hosts    []string // tells apart the pids and GPU indexes of merged recordings
	// HideIdle leaves the waits of idle threads out of a profile, unless all its threads are idle.
	HideIdle bool
}

// Who spells all of the filter but its times: "rank 0,1, GPU2". It is empty if that selects everything.
func (f Filter) Who() string {
	var parts []string
	for i, ids := range [][]int{f.Ranks, f.PIDs, f.TIDs, f.GPUs} {
		if len(ids) > 0 {
			parts = append(parts, []string{"rank ", "pid ", "thread ", "GPU"}[i]+strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ","))
		}
	}
	return strings.Join(append(parts, f.Hosts...), ", ")
}

func allows[T comparable](list []T, v T) bool { return len(list) == 0 || slices.Contains(list, v) }

func (f Filter) wantsHost(in *file) bool { return allows(f.Hosts, in.host) }

func (f Filter) wantsProcess(in *file, pid int) bool {
	return allows(f.PIDs, pid) && (len(f.Ranks) == 0 || slices.Contains(f.Ranks, in.rankOf(pid)))
}

func (f Filter) wantsGPU(in *file, uuid string) bool {
	g, known := in.state.gpus[uuid]
	return len(f.GPUs) == 0 || known && slices.Contains(f.GPUs, g.Index)
}

// narrows reports whether f selects by more than time and GPU.
func (f Filter) narrows() bool { return len(f.PIDs)+len(f.TIDs)+len(f.Ranks)+len(f.Hosts) > 0 }

func (f Filter) timesIn(in *file) wire.Range {
	times := wire.Range{From: math.MinInt64, To: math.MaxInt64}
	if f.From != 0 {
		times.From = int64(f.From - in.origin)
	}
	if f.To != 0 {
		times.To = int64(f.To-in.origin) - 1
	}
	return times
}

// Span returns the part of the session that f selects.
func (o Overview) Span(f Filter) (from, to recorder.Time) {
	from, to = max(o.Start, f.From), o.End
	if f.To != 0 {
		to = min(to, f.To)
	}
	return from, max(from, to)
}

// A selection is a filter applied to one segment.
type selection struct {
	*contents
	filter Filter
	times  wire.Range
}

// wantedLanes says by id which lanes pass the filter.
func (sel *selection) wantedLanes(onGPU bool) []bool {
	sel.loadDictionary()
	wanted := make([]bool, len(sel.lanes))
	for i, l := range sel.lanes {
		wanted[i] = sel.filter.wantsProcess(sel.file, l.PID) && allows(sel.filter.TIDs, l.TID) &&
			(!onGPU || sel.filter.wantsGPU(sel.file, l.GPU))
	}
	return wanted
}

// read passes to summary each interval that lies wholly in the range, and to events the other chunks that overlap it.
func (sel *selection) read(list intervals, summary func(*wire.Decoder), events func(chunk) error) {
	whole := sel.times.Covers(sel.segment.times)
	for _, run := range list {
		covered := run.summary != nil && (whole || sel.times.Covers(run.summary.Times) || sel.roundsTo(run.summary.Times))
		if covered && summary != nil && sel.check(sel.file.decode(*run.summary, summary)) {
			continue
		}
		for _, c := range run.chunks {
			if sel.times.Overlaps(c.Times) {
				sel.check(events(c))
			}
		}
	}
}

// roundsTo reports whether a flight recording's summary counts for the range, which holds its middle and is no closer look.
func (sel *selection) roundsTo(summary wire.Range) bool {
	longest := int64(recorder.FlightGrain)
	return sel.file.begin.Flight && sel.times.Has(summary.From+(summary.To-summary.From)/2) && sel.times.From <= sel.times.To-longest+1
}

// eachSample yields the selected samples, singly or added up as in a summary's table of counts.
func (sel *selection) eachSample(counts wire.TableID, yield func(wire.SampleCount)) {
	if len(sel.sampleChunks) == 0 {
		return
	}
	wanted := sel.wantedLanes(false)
	summary := func(d *wire.Decoder) {
		for _, count := range wire.Get[wire.SampleCount](d, counts) {
			if *entry(wanted, count.Lane) {
				yield(count)
			}
		}
	}
	if counts == wire.TableStackCounts && len(sel.filter.TIDs) > 0 {
		summary = nil // it does not tell threads apart
	}
	sel.read(sel.sampleChunks, summary, func(c chunk) error {
		samples, err := sel.file.readSamples(c)
		for _, s := range samples {
			if *entry(wanted, s.Lane) && sel.times.Has(s.Time*int64(time.Microsecond)) {
				yield(wire.SampleCount{Lane: s.Lane, Stack: s.Stack, Samples: 1 + s.More, Period: uint64(s.Period)})
			}
		}
		return err
	})
}

// eachLaunch yields the selected launches that no summary stands for, and the summaries with a test for their lanes.
func (sel *selection) eachLaunch(launch func(*wire.Launch), summary func(d *wire.Decoder, wanted func(lane uint32) bool)) {
	wanted := sel.wantedLanes(true)
	sel.read(sel.launchChunks, func(d *wire.Decoder) {
		summary(d, func(lane uint32) bool { return *entry(wanted, lane) })
	}, func(c chunk) error {
		launches, err := sel.file.readLaunches(c)
		for i := range launches {
			if l := &launches[i]; *entry(wanted, l.Lane) && sel.times.Has(l.At) {
				launch(l)
			}
		}
		return err
	})
}
