package publish

import (
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// Limits on the names of operations and of kernels, which the target chooses and Prometheus pays for.
const (
	maxNames      = 200 // of each; later ones count as otherNames
	maxNameLength = 200
	otherNames    = "[others]"
)

// staleAfter is when a meter that has stopped answering is left out.
const staleAfter = 10 * time.Second

// metrics adds up a session window by window, so its counters outlast the recording's trimming.
type metrics struct {
	window              window
	totals              page
	operations, kernels names
	text                atomic.Pointer[[]byte]
}

func newMetrics() *metrics { return &metrics{totals: page{}, operations: names{}, kernels: names{}} }

type names map[string]bool

func (n names) admit(name string) string {
	name = strings.ToValidUTF8(name[:min(len(name), maxNameLength)], "")
	if !n[name] && len(n) >= maxNames {
		return otherNames
	}
	n[name] = true
	return name
}

func (m *metrics) serve(listener net.Listener) *http.Server {
	const patience = 30 * time.Second
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(*m.text.Load()) // the scraper has gone
	})
	server := &http.Server{
		Handler: routes, ReadTimeout: patience, WriteTimeout: patience, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = server.Serve(listener) }() // until the listener is closed
	return server
}

func (m *metrics) update(s *query.Session, until recorder.Time, pushes *profiles) {
	o := s.Overview()
	var samples int64
	var cpu time.Duration
	if m.window.next(o, until) {
		samples, cpu = samplesIn(s, m.window.Filter)
		m.addThreads(s.ThreadTimes(m.window.Filter))
		m.addCalls(s.Calls(m.window.Filter))
		m.addLaunches(s.Launches(m.window.Filter))
	}
	if !o.Blind("cpu") {
		m.totals.counter("xtop_samples_total", "CPU samples.", float64(samples))
		m.totals.counter("xtop_sampled_cpu_seconds_total", "The CPU time that the samples stand for.", cpu.Seconds())
	}
	now := page{}
	describe(now, o)
	addMeters(now, o, s.Meters(query.Filter{From: o.End.Add(-staleAfter)}))
	addVariables(now, s.Variables(query.Filter{From: max(o.Start, o.End.Add(-lag))}, 0))
	if pushes != nil {
		outcomes, _ := pushes.tally()
		for _, o := range []outcome{outcomeSent, outcomeRefused, outcomeOverflow, outcomeTrimmed} {
			now.counter("xtop_otlp_requests_total", "OTLP requests, by what became of them.", float64(outcomes[o]), "outcome", string(o))
		}
		now.counter("xtop_otlp_late_samples_total", "Samples recorded after their profile was sent.", float64(pushes.late))
	}
	m.text.Store(new(now.appendTo(m.totals.appendTo(nil))))
}

func (m *metrics) addThreads(threads []query.ThreadTimes) {
	for _, t := range threads {
		for i, spent := range []time.Duration{t.Running, t.Runnable, t.Throttled, t.Blocked} {
			state := [...]string{"running", "runnable", "throttled", "blocked"}[i]
			m.totals.counter("xtop_thread_seconds_total", "The time of all threads, by state.", spent.Seconds(), "state", state)
		}
	}
}

// bounds are the upper ends of a histogram's buckets.
var bounds = []time.Duration{
	time.Microsecond, 10 * time.Microsecond, 100 * time.Microsecond, time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond,
	time.Second, 10 * time.Second,
}

func (m *metrics) addCalls(calls query.Calls) {
	for _, row := range calls.Rows {
		labels := []string{"kind", row.Kind.String(), "name", m.operations.admit(row.Name)}
		m.totals.counter("xtop_calls_total", "Calls of timed functions, system calls and other operations.", float64(row.Count), labels...)
		m.totals.counter("xtop_call_failures_total", "Those that failed.", float64(row.Failed), labels...)
		if !row.Time.Known() {
			continue
		}
		var all float64
		below := make([]float64, len(bounds))
		for duration, weight := range row.Time.Cells() {
			all += weight
			for i, bound := range bounds {
				if duration <= bound {
					below[i] += weight
				}
			}
		}
		histogram := m.totals.family("xtop_call_duration_seconds", "histogram", "Their durations.")
		for i, bound := range bounds {
			histogram.add("_bucket", below[i], append(labels, "le", number(bound.Seconds()))...)
		}
		histogram.add("_bucket", all, append(labels, "le", "+Inf")...)
		histogram.add("_sum", row.Time.Total.Seconds(), labels...)
		histogram.add("_count", all, labels...)
	}
}

func (m *metrics) addLaunches(launches query.Launches) {
	for _, row := range launches.Rows {
		labels := []string{"kind", row.Kind.String(), "name", m.kernels.admit(row.Name)}
		m.totals.counter("xtop_gpu_launches_total", "CUDA launches.", float64(row.Count), labels...)
		if row.Run.Known() {
			m.totals.counter("xtop_gpu_run_seconds_total", "Their time on the GPU, scaled up from those timed.", row.Run.Total.Seconds(), labels...)
		}
	}
}

func describe(p page, o query.Overview) {
	if len(o.Hosts) == 0 {
		return
	}
	about := map[string]string{}
	for _, label := range o.Labels {
		key, value, _ := strings.Cut(label, "=")
		about[identifier(key)] = value
	}
	about["host"], about["target"], about["pid"] = o.Host, o.Target, strconv.Itoa(o.PID)
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(about)) {
		labels = append(labels, key, about[key])
	}
	p.gauge("xtop_target_info", "What is being recorded.", 1, labels...)
	for _, probe := range o.Probes {
		p.gauge("xtop_probe_state", "1 for the state that each probe is in.", 1, "probe", probe.Name, "state", string(probe.State))
	}
	lost := p.family("xtop_lost_events_total", "counter", "Events that were dropped.")
	lost.add("", 0, "probe", "recorder")
	for _, loss := range o.Losses {
		lost.add("", float64(loss.Count), "probe", loss.Probe)
	}
}

// baseUnits turns the last word of a meter's name into the unit that Prometheus expects.
var baseUnits = map[string]struct {
	name  string
	scale float64
}{
	"percent": {"_ratio", 100}, "thousandths": {"", 1000}, "milliwatts": {"_watts", 1000}, "megahertz": {"_hertz", 1e-6},
	"count": {"", 1}, "bits": {"", 1},
}

// addMeters leaves out the meters of single processes, whose pids would make new series without end.
func addMeters(p page, o query.Overview, meters []query.Meter) {
	for _, meter := range meters {
		if meter.PID != 0 {
			continue
		}
		name, value := strings.Replace(string(meter.Metric), "xtop.", "self.", 1), float64(meter.Last)
		dot := strings.LastIndexByte(name, '.')
		if unit, ok := baseUnits[name[dot+1:]]; ok && dot > 0 {
			name, value = name[:dot]+unit.name, value/unit.scale
		}
		index := ""
		if i := slices.IndexFunc(o.GPUs, func(d query.Device) bool { return d.UUID == meter.GPU }); i >= 0 {
			index = strconv.Itoa(o.GPUs[i].Index)
		}
		p.gauge("xtop_"+identifier(name), "The latest reading of the meter.", value, "gpu", index, "uuid", meter.GPU)
	}
}

// addVariables tells processes apart by pid, since the user chose these series and their values do not add up.
func addVariables(p page, variables []query.Variable) {
	for _, v := range variables {
		p.gauge("xtop_variable", "The latest value of a polled variable.", v.Last.Float(), "name", v.Name, "pid", strconv.Itoa(v.PID))
	}
}
