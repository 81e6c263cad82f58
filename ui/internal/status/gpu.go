package status

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/view"
)

var meters = []struct {
	name   string
	metric recorder.Metric
	limit  recorder.Metric // the top of its sparkline, where it has one
}{
	{name: "busy", metric: recorder.GPUBusy},
	{name: "SM active", metric: recorder.GPUSMActive},
	{name: "SM occupancy", metric: recorder.GPUSMOccupancy},
	{name: "tensor active", metric: recorder.GPUTensorActive},
	{name: "DRAM active", metric: recorder.GPUDRAMActive},
	{name: "memory", metric: recorder.GPUMemoryUsed, limit: recorder.GPUMemoryTotal},
	{name: "power", metric: recorder.GPUPower, limit: recorder.GPUPowerLimit},
	{name: "temperature", metric: recorder.GPUTemperature},
	{name: "SM clock", metric: recorder.GPUClock},
	{name: "PCIe sent", metric: recorder.GPUPCIeTx},
	{name: "PCIe received", metric: recorder.GPUPCIeRx},
	{name: "NVLink sent", metric: recorder.GPUNVLinkTx},
	{name: "NVLink received", metric: recorder.GPUNVLinkRx},
}

// clockReasons are NVML's clock event reasons, by bit.
var clockReasons = []string{
	"idle", "application clock setting", "power cap", "hardware slowdown", "sync boost",
	"thermal slowdown (software)", "thermal slowdown (hardware)", "power brake", "display clock setting",
}

// harmlessReasons are the bits that do not slow down a busy GPU against its owner's wish.
const harmlessReasons = 1<<0 | 1<<1 | 1<<4 | 1<<8

func spellReasons(g data.Gauge) (string, themes.Role) {
	if !g.Known {
		return format.Unknown, themes.Dim
	}
	var words []string
	for bit, word := range clockReasons {
		if g.Value&(1<<bit) != 0 {
			words = append(words, word)
		}
	}
	if other := uint64(g.Value) >> len(clockReasons) << len(clockReasons); other != 0 {
		words = append(words, fmt.Sprintf("reason %#x", other))
	}
	switch {
	case len(words) == 0:
		return "nothing", themes.Text
	case g.Value&^harmlessReasons != 0:
		return strings.Join(words, ", "), themes.Warn
	}
	return strings.Join(words, ", "), themes.Text
}

const (
	nameWidth  = 16
	valueWidth = 12
)

func cells(name string, role themes.Role, values ...string) canvas.Line {
	line := canvas.In(themes.Dim, "  "+name).Pad(nameWidth + 2)
	for _, value := range values {
		cell := canvas.In(role, value)
		if value == format.Unknown {
			cell = canvas.In(themes.Dim, value)
		}
		line = append(line, cell.PadLeft(valueWidth)...)
	}
	return line
}

// gpus returns a line for each of several GPUs, and then each in full.
func gpus(s *data.Snapshot, width int) []canvas.Line {
	p := &page{width: width}
	if all := s.Meters.Full; len(all) > 1 {
		p.section("GPUs")
		p.lines = append(p.lines, cells("", themes.Dim, "BUSY", "MEMORY", "POWER", "TEMPERATURE").Add(themes.Dim, "  CLOCK HELD BY"))
		for _, gpu := range all {
			now := func(m recorder.Metric) string { return view.Current(gpu.Gauges, m) }
			reasons, role := spellReasons(gpu.Gauges[recorder.GPUClockReasons])
			p.lines = append(p.lines, cells("GPU"+strconv.Itoa(gpu.Index), themes.Text,
				now(recorder.GPUBusy), now(recorder.GPUMemoryUsed), now(recorder.GPUPower), now(recorder.GPUTemperature)).Add(role, "  "+reasons))
		}
	}
	for _, gpu := range s.Meters.Full {
		p.section(fmt.Sprintf("GPU%d  %s", gpu.Index, gpu.Name))
		id := gpu.UUID
		if len(s.Overview.Hosts) > 1 {
			id = "on " + gpu.Host
		}
		p.lines[len(p.lines)-1] = p.lines[len(p.lines)-1].Add(themes.Dim, "  "+id)
		p.lines = append(p.lines, cells("", themes.Dim, "NOW", "MEAN", "MAX"))
		for _, m := range meters {
			p.lines = append(p.lines, meterLine(m.name, gpu.Gauges, m.metric, m.limit, width))
		}
		health(p, gpu.Gauges)
		users(p, s, gpu)
	}
	return p.lines
}

func meterLine(name string, gauges data.Gauges, metric, limit recorder.Metric, width int) canvas.Line {
	g := gauges[metric]
	if g.Range.Readings == 0 {
		return cells(name, themes.Text, format.Unknown)
	}
	line := cells(name, themes.Text, view.Current(gauges, metric), view.Reading(metric, int64(math.Round(g.Range.Mean))), view.Reading(metric, g.Range.Max))
	top := max(float64(gauges[limit].Value), canvas.Peak(g.Series, 0))
	if strings.HasSuffix(string(metric), ".percent") || metric == recorder.GPUTemperature {
		top = 100
	}
	if room := width - line.Width() - 3; room >= 10 {
		line = append(line.Add(themes.Text, "   "), canvas.Spark(themes.GPU, g.Series[max(len(g.Series)-room, 0):], canvas.Headroom*top)...)
	}
	return line
}

func health(p *page, gauges data.Gauges) {
	fact := func(name string, role themes.Role, text string) {
		p.entry(canvas.In(themes.Dim, name).Pad(nameWidth+2), role, text)
	}
	alarm := func(metric recorder.Metric) themes.Role {
		if gauges[metric].Value > 0 {
			return themes.Error
		}
		return themes.Text
	}
	now := func(m recorder.Metric) string { return view.Current(gauges, m) }
	reasons, role := spellReasons(gauges[recorder.GPUClockReasons])
	fact("limits", themes.Text, "memory "+now(recorder.GPUMemoryTotal)+", power "+now(recorder.GPUPowerLimit))
	fact("clock held by", role, reasons)
	fact("ECC errors", alarm(recorder.GPUECCFailed), "corrected "+now(recorder.GPUECCCorrected)+", uncorrected "+now(recorder.GPUECCFailed))
	fact("Xid errors", alarm(recorder.GPUXidErrors), now(recorder.GPUXidErrors))
}

func users(p *page, s *data.Snapshot, gpu data.GPU) {
	for _, user := range gpu.Processes {
		text := "busy " + view.Current(user.Gauges, recorder.GPUBusy) + ", memory " + view.Current(user.Gauges, recorder.GPUMemoryUsed)
		for _, process := range s.Overview.Processes {
			if process.PID == user.PID && process.Host == gpu.Host {
				text += "   " + view.ProcessName(process)
			}
		}
		p.entry(canvas.In(themes.Dim, "pid "+strconv.Itoa(user.PID)).Pad(nameWidth+2), themes.Text, text)
	}
}
