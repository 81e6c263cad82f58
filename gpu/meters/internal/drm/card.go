package drm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

var vendors = map[string]string{"amdgpu": "AMD", "i915": "Intel", "xe": "Intel"}

// A gauge is a metric that a file states. Paths are patterns below the card's folder, of which the first to answer counts.
type gauge struct {
	metric recorder.Metric
	per    int64 // of the file's units in one of the metric's
	paths  []string
}

var gauges = []gauge{
	{recorder.GPUBusy, 1, []string{"device/gpu_busy_percent"}},
	{recorder.GPUDRAMActive, 1, []string{"device/mem_busy_percent"}},
	{recorder.GPUMemoryUsed, 1, []string{"device/mem_info_vram_used"}},
	{recorder.GPUMemoryTotal, 1, []string{"device/mem_info_vram_total"}},
	{recorder.GPUPower, 1e3, []string{"device/hwmon/*/power1_average", "device/hwmon/*/power1_input"}},
	{recorder.GPUPowerLimit, 1e3, []string{"device/hwmon/*/power1_cap", "device/hwmon/*/power1_max", "device/hwmon/*/power2_max"}},
	{recorder.GPUTemperature, 1e3, []string{"device/hwmon/*/temp1_input", "device/hwmon/*/temp2_input"}},
	{recorder.GPUClock, 1e6, []string{"device/hwmon/*/freq1_input"}},
	{recorder.GPUClock, 1, []string{"gt_act_freq_mhz", "device/tile0/gt0/freq0/act_freq"}},
}

// Intel's drivers give totals where AMD's gives rates.
var (
	microjoules      = []string{"device/hwmon/*/energy1_input", "device/hwmon/*/energy2_input"}
	idleMilliseconds = []string{"gt/gt0/rc6_residency_ms", "power/rc6_residency_ms", "device/tile0/gt0/gtidle/idle_residency_ms"}
)

type card struct {
	protocol.Device
	dir, slot string

	energy, idle total
	read         time.Time
	clients      map[string]client // at the last read, by id
}

// A total is a counter whose rate is wanted.
type total struct {
	value int64
	at    time.Time
}

func openCard(dir string) (*card, bool) {
	index, err := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "card"))
	driver, _ := os.Readlink(filepath.Join(dir, "device/driver"))
	device, _ := filepath.EvalSymlinks(filepath.Join(dir, "device"))
	vendor := vendors[filepath.Base(driver)]
	if err != nil || vendor == "" {
		return nil, false
	}
	c := &card{dir: dir, slot: filepath.Base(device)}
	c.Device = protocol.Device{
		UUID: "PCI-" + c.slot, Index: index, Minor: -1,
		Name: cmp.Or(c.text("device/product_name"), fmt.Sprintf("%s GPU %s", vendor, strings.TrimPrefix(c.text("device/device"), "0x"))),
	}
	return c, true
}

func (c *card) text(patterns ...string) string {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(c.dir, pattern))
		for _, path := range paths {
			if data, err := os.ReadFile(path); err == nil {
				return strings.TrimSpace(string(data))
			}
		}
	}
	return ""
}

func (c *card) number(patterns []string) (int64, bool) {
	n, err := strconv.ParseInt(c.text(patterns...), 10, 64)
	return n, err == nil && n >= 0
}

// rate returns how fast a counter has grown since it was last read, by the second.
func (c *card) rate(t *total, patterns []string, now time.Time) (float64, bool) {
	before := *t
	n, ok := c.number(patterns)
	if *t = (total{}); ok {
		*t = total{n, now}
	}
	return float64(n-before.value) / now.Sub(before.at).Seconds(), ok && !before.at.IsZero() && n >= before.value && now.After(before.at)
}

func (c *card) values(now time.Time) map[recorder.Metric]int64 {
	if c.text("device/power/runtime_status") == "suspended" { // reading more would wake it
		return map[recorder.Metric]int64{recorder.GPUBusy: 0}
	}
	values := map[recorder.Metric]int64{}
	if rate, ok := c.rate(&c.energy, microjoules, now); ok {
		values[recorder.GPUPower] = int64(rate / 1e3)
	}
	if rate, ok := c.rate(&c.idle, idleMilliseconds, now); ok {
		values[recorder.GPUBusy] = percent(1 - rate/1e3)
	}
	for _, g := range gauges {
		if n, ok := c.number(g.paths); ok && (n > 0 || g.metric != recorder.GPUPowerLimit) {
			values[g.metric] = n / g.per
		}
	}
	return values
}

func percent(share float64) int64 { return int64(100*min(1, max(0, share)) + 0.5) }
