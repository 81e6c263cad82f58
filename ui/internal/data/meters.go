package data

import (
	"math"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// History is the number of seconds that the sparklines of the header can show.
const History = 30

// A Gauge is a metric at the screen's position in time.
type Gauge struct {
	Value  int64
	Known  bool
	Series []float64   // NaN where nothing was read
	Range  query.Meter // over the window; only in full meters
}

// Gauges holds the metrics that were read. Any other is unknown.
type Gauges map[recorder.Metric]Gauge

// A GPU is a device and its meters.
type GPU struct {
	query.Device
	Gauges    Gauges
	Processes []GPUProcess // only in full meters
}

// A GPUProcess is what one of the job's processes uses of a GPU.
type GPUProcess struct {
	PID    int
	Gauges Gauges
}

// Meters are the readings of the header, and in full those of the Probes tab.
type Meters struct {
	Host Gauges
	GPUs []GPU // the job's
	// Full holds every metric of every GPU, with series that span the window.
	Full []GPU
}

var (
	hostMetrics   = []recorder.Metric{recorder.JobCPU, recorder.JobRSS, recorder.SelfCPU, recorder.SelfRSS, recorder.JobIPC, recorder.JobCacheMisses}
	headerMetrics = []recorder.Metric{recorder.GPUBusy, recorder.GPUMemoryUsed, recorder.GPUMemoryTotal, recorder.GPUPower, recorder.GPUTemperature}
)

func (l *Loader) readMeters(s *Snapshot, window query.Filter, full bool) Meters {
	// Cells hold whole seconds of the session, so that a sparkline slides instead of shimmering.
	start := s.Time.Session.From
	end := start.Add((window.To.Sub(start) + time.Second - 1).Truncate(time.Second))
	recent := query.Filter{From: max(end.Add(-History*time.Second), start), To: end, Hosts: window.Hosts}
	upToNow := query.Filter{From: recent.From, To: window.To, Hosts: window.Hosts}
	read := func(metrics []recorder.Metric, gpu string) Gauges {
		gauges := Gauges{}
		for i, metric := range metrics {
			var g Gauge
			g.Value, g.Known = l.Session.Latest(metric, gpu, 0, upToNow)
			if i == 0 {
				g.Series = l.series(metric, gpu, recent, int(recent.To.Sub(recent.From)/time.Second), History)
			}
			gauges[metric] = g
		}
		return gauges
	}
	m := Meters{Host: read(hostMetrics, "")}
	for _, device := range l.jobGPUs(s, upToNow) {
		m.GPUs = append(m.GPUs, GPU{Device: device, Gauges: read(headerMetrics, device.UUID)})
	}
	if full {
		m.Full = l.fullMeters(s, query.Filter{From: window.From, To: window.To, Hosts: window.Hosts}, upToNow)
	}
	return m
}

// jobGPUs returns the GPUs that were asked for, or else those on which the job was seen, or else all.
func (l *Loader) jobGPUs(s *Snapshot, f query.Filter) []query.Device {
	devices := slices.DeleteFunc(slices.Clone(s.Overview.GPUs), func(d query.Device) bool { return !wanted(s, d) })
	if len(devices) < 2 || len(s.GPUs) > 0 {
		return devices
	}
	meters := l.Session.Meters(f)
	used := slices.DeleteFunc(slices.Clone(devices), func(d query.Device) bool {
		return !slices.Contains(s.Filter.GPUs, d.Index) &&
			!slices.ContainsFunc(meters, func(m query.Meter) bool { return m.GPU == d.UUID && m.PID != 0 })
	})
	if len(used) == 0 {
		return devices
	}
	return used
}

func wanted(s *Snapshot, d query.Device) bool {
	return (len(s.GPUs) == 0 || slices.Contains(s.GPUs, d.Index)) && (len(s.Filter.Hosts) == 0 || slices.Contains(s.Filter.Hosts, d.Host))
}

func (l *Loader) fullMeters(s *Snapshot, window, upToNow query.Filter) []GPU {
	meters := l.Session.Meters(window)
	cells := min(max(int(window.To.Sub(window.From)/time.Second), 1), History)
	var gpus []GPU
	for _, device := range s.Overview.GPUs {
		if !wanted(s, device) || len(s.Filter.GPUs) > 0 && !slices.Contains(s.Filter.GPUs, device.Index) {
			continue
		}
		gpu := GPU{Device: device, Gauges: Gauges{}}
		for _, meter := range meters {
			if meter.GPU != device.UUID {
				continue
			}
			g := Gauge{Range: meter}
			g.Value, g.Known = l.Session.Latest(meter.Metric, meter.GPU, meter.PID, upToNow)
			if meter.PID == 0 {
				g.Series = l.series(meter.Metric, meter.GPU, window, cells, cells)
			}
			gpu.gaugesOf(meter.PID)[meter.Metric] = g
		}
		slices.SortFunc(gpu.Processes, func(a, b GPUProcess) int { return a.PID - b.PID })
		gpus = append(gpus, gpu)
	}
	return gpus
}

func (g *GPU) gaugesOf(pid int) Gauges {
	if pid == 0 {
		return g.Gauges
	}
	i := slices.IndexFunc(g.Processes, func(p GPUProcess) bool { return p.PID == pid })
	if i < 0 {
		i, g.Processes = len(g.Processes), append(g.Processes, GPUProcess{PID: pid, Gauges: Gauges{}})
	}
	return g.Processes[i].Gauges
}

// series returns cells values, of which the last buckets divide f.
func (l *Loader) series(metric recorder.Metric, gpu string, f query.Filter, buckets, cells int) []float64 {
	values := slices.Repeat([]float64{math.NaN()}, cells)
	points := l.Session.Series(metric, gpu, 0, f, buckets)
	for i, p := range points {
		// Readings a second apart drift against buckets a second long, and leave a single one empty now and then.
		if !p.Known && i > 0 {
			p = points[i-1]
		}
		if p.Known {
			values[cells-len(points)+i] = p.Value
		}
	}
	return values
}
