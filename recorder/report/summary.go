package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

type summary struct {
	Files  []string   `json:"files"`
	Hosts  []string   `json:"hosts"`
	Target *string    `json:"target"`
	PID    *int       `json:"pid"`
	Start  *time.Time `json:"start"`
	Size   int64      `json:"size_bytes"`
	Import *imported  `json:"import,omitempty"`
	Labels labels     `json:"labels,omitempty"`

	Duration       *time.Duration   `json:"duration_ns"`
	Samples        int64            `json:"samples"`
	CompleteStacks int64            `json:"complete_stacks"`
	CutStacks      map[string]int64 `json:"cut_stacks"`
	CPUTime        *time.Duration   `json:"cpu_ns"`
	NoSamples      *string          `json:"no_samples"` // why

	IPC         *float64 `json:"ipc"`
	CacheMisses *float64 `json:"cache_misses_per_1000_instructions"`

	LaunchCount *int64         `json:"launch_count"`
	CountExact  bool           `json:"launch_count_exact"`
	TimedCount  int64          `json:"launches_timed"`
	Estimated   bool           `json:"launches_estimated"`
	GPUTime     *time.Duration `json:"gpu_ns"`
	ClockSlack  *time.Duration `json:"clock_slack_ns"`

	Lost      int64    `json:"lost"` // in the whole recording
	Losses    []loss   `json:"losses"`
	Trimmed   bool     `json:"trimmed"`
	Truncated bool     `json:"truncated"`
	Damaged   bool     `json:"damaged"`
	Probes    []probe  `json:"probes"`
	GPUs      []device `json:"gpus"`
	Notices   []notice `json:"notices"`

	only string // the filter, but for its times
	gaps []string
}

// imported describes the file of another tool.
type imported struct {
	Format  string `json:"format"`
	Measure string `json:"measure"`
	Unit    string `json:"unit"`
	Total   int64  `json:"total"`
	Timed   bool   `json:"timed"`

	total string
}

type probe struct {
	Name   string  `json:"name"`
	State  string  `json:"state"`
	Detail *string `json:"detail"`
	Cause  *string `json:"cause"`
	Remedy *string `json:"remedy"`
}

type loss struct {
	Probe  string `json:"probe"`
	Reason string `json:"reason"`
	Count  int64  `json:"count"`
}

type device struct {
	Host  string `json:"host"`
	Index int    `json:"index"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
}

type notice struct {
	At    time.Duration `json:"at_ns"`
	Probe string        `json:"probe"`
	Text  string        `json:"text"`
}

func newSummary(session *query.Session, f query.Filter, profile *query.Profile, work query.Launches) summary {
	o := session.Overview()
	from, to := o.Span(f)
	s := summary{
		Files: o.Paths, Hosts: append([]string{}, o.Hosts...), Target: nonZero(o.Target), PID: nonZero(o.PID), Size: o.Size, Labels: newLabels(o.Labels),
		Start: optional(o.Wall.Add(from.Sub(o.Start)), !o.Wall.IsZero()), Duration: optional(to.Sub(from), o.Lasted()), only: f.Who(), gaps: o.Gaps(),
		Samples: profile.Samples, CompleteStacks: profile.Complete, CutStacks: map[string]int64{},
		CPUTime:     optional(profile.CPUTime, o.Samples > 0 || !o.Blind("cpu")),
		LaunchCount: optional(work.Count, o.Launches > 0 || !o.Blind("cuda")), CountExact: work.CountExact, TimedCount: work.Timed, Estimated: work.Estimated,
		GPUTime: optional(work.RunTotal, work.Timed > 0), ClockSlack: nonZero(o.ClockSlack),
		Lost: o.Lost, Trimmed: o.Trimmed, Truncated: o.Truncated, Damaged: o.Damaged,
		Losses: []loss{}, Probes: []probe{}, GPUs: []device{}, Notices: []notice{},
	}
	if o.Import.Format != "" {
		s.Import = &imported{o.Import.Format, cmp.Or(profile.Measure.Name, "samples"), unitOf(profile), profile.Total, !o.Import.Untimed, totalOf(profile)}
		s.CPUTime, s.LaunchCount = nonZero(profile.CPUTime), optional(work.Count, o.Launches > 0)
	}
	meters := session.Meters(query.Filter{From: f.From, To: f.To, Hosts: f.Hosts})
	s.IPC, s.CacheMisses = meanRatio(meters, recorder.JobIPC), meanRatio(meters, recorder.JobCacheMisses)
	if s.Samples == 0 {
		s.NoSamples = new(session.WhyNoSamples(f))
	}
	for cut, n := range profile.Cuts {
		s.CutStacks[cut.String()] += n
	}
	known := profile.Complete
	for _, n := range profile.Cuts {
		known += n
	}
	if known < profile.Samples {
		s.CutStacks["damaged recording"] = profile.Samples - known
	}
	for _, l := range o.Losses {
		s.Losses = append(s.Losses, loss{l.Probe, l.Reason, l.Count})
	}
	for _, p := range o.Probes {
		s.Probes = append(s.Probes, probe{p.Name, string(p.State), nonZero(p.Detail), nonZero(p.Cause), nonZero(p.Remedy)})
	}
	for _, g := range o.GPUs {
		s.GPUs = append(s.GPUs, device{g.Host, g.Index, g.UUID, g.Name})
	}
	for _, n := range o.Notices {
		s.Notices = append(s.Notices, notice{max(0, n.Time.Sub(o.Start)), n.Probe, n.Text})
	}
	return s
}

// meanRatio returns the mean of a metric in thousandths, or nil if it was never read.
func meanRatio(meters []query.Meter, metric recorder.Metric) *float64 {
	var sum, readings float64
	for _, m := range meters {
		if m.Metric == metric {
			sum, readings = sum+m.Mean*float64(m.Readings), readings+float64(m.Readings)
		}
	}
	return optional(math.Round(sum/readings)/1000, readings > 0)
}

func (s summary) writeText(w io.Writer) {
	line := func(label, text string, args ...any) {
		fmt.Fprintf(w, "%-10s"+text+"\n", append([]any{label}, args...)...)
	}
	if s.Import != nil {
		line("imported", "%s", s.importText())
		line("total", "%s", s.Import.total)
	} else if s.Start != nil {
		line("target", "%s", s.targetText())
		line("recorded", "%s from %s, %s", show(s.Duration, format.Duration), s.Start.Format("2006-01-02 15:04:05 MST"), format.Bytes(s.Size))
	}
	if len(s.Labels) > 0 {
		line("labels", "%s", s.Labels)
	}
	if s.only != "" {
		line("only", "%s", s.only)
	}
	if s.Samples > 0 && s.Import == nil {
		line("samples", "%s (%s of CPU); %s reach the root", format.Count(s.Samples), show(s.CPUTime, format.Duration), format.Percent(s.CompleteStacks, s.Samples))
	}
	for _, cause := range slices.Sorted(maps.Keys(s.CutStacks)) {
		line("", "%s cut: %s", format.Count(s.CutStacks[cause]), cause)
	}
	if slices.ContainsFunc(s.Probes, func(p probe) bool { return p.Name == "counters" }) {
		ratio := func(v float64) string { return fmt.Sprintf("%.2f", v) }
		line("counters", "%s instructions per cycle, %s cache misses per 1,000 instructions", show(s.IPC, ratio), show(s.CacheMisses, ratio))
	}
	if s.LaunchCount != nil && *s.LaunchCount > 0 {
		line("launches", "%s (%s of GPU); %s timed", estimate(format.Count(*s.LaunchCount), !s.CountExact),
			estimate(show(s.GPUTime, format.Duration), s.Estimated && s.GPUTime != nil), query.Launches{Count: *s.LaunchCount, Timed: s.TimedCount, CountExact: s.CountExact}.TimedShare())
	}
	line("lost", "%s", format.Count(s.Lost))
	for _, l := range s.Losses {
		line("", "%s by %s: %s", format.Count(l.Count), l.Probe, l.Reason)
	}
	for _, g := range s.GPUs {
		line(fmt.Sprintf("GPU%d", g.Index), "%s%s", g.Name, onHost(g.Host, len(s.Hosts) > 1))
	}
	for _, p := range s.Probes {
		line("probe", "%s", p.text())
	}
	for _, n := range s.Notices {
		line("notice", "%s %s", format.Clock(n.At), strings.TrimPrefix(n.Probe+": "+n.Text, ": "))
	}
	for _, gap := range s.gaps {
		fmt.Fprintln(w, "\n"+gap)
	}
	if s.NoSamples != nil {
		fmt.Fprintln(w, "\n"+*s.NoSamples)
	}
}

func (s summary) importText() string {
	text := s.targetText() + " (" + s.Import.Format + ")"
	if s.Duration != nil {
		text += ", " + format.Duration(*s.Duration)
	}
	if s.Start != nil {
		text += " from " + s.Start.Format("2006-01-02 15:04:05 MST")
	}
	return text
}

func (s summary) targetText() string {
	var parts []string
	if s.Target != nil {
		parts = append(parts, *s.Target)
	}
	if s.PID != nil {
		parts = append(parts, fmt.Sprintf("pid %d", *s.PID))
	}
	hosts := strings.Join(s.Hosts, ", ")
	return strings.Join(parts, ", ") + onHost(hosts, hosts != "")
}

func onHost(host string, shown bool) string {
	if !shown {
		return ""
	}
	return " on " + host
}

func (p probe) text() string {
	text := p.Name + " " + p.State
	if p.Detail != nil {
		text += " (" + *p.Detail + ")"
	}
	if p.Cause != nil {
		text += ": " + strings.TrimSuffix(*p.Cause, ".") + "."
	}
	if p.Remedy != nil {
		text += " " + *p.Remedy
	}
	return text
}

// estimate marks a number that was scaled up from a sample.
func estimate(number string, estimated bool) string {
	if estimated {
		return "~" + number
	}
	return number
}
