package drm

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"xtop/gpu/meters/internal/drm/drmtest"
	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

type values = map[recorder.Metric]int64

func readAll(m *Machine, second int64, pids ...int) []protocol.State {
	var request protocol.Request
	for _, d := range m.Devices() {
		request.Read = append(request.Read, d.UUID)
	}
	return m.Answer(request, pids, time.Unix(second, 0))
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestOnlyCardsOfKnownDriversAreListed(t *testing.T) {
	tree := drmtest.New(t)
	tree.Card("card10", "xe", "0000:03:00.0", "device/device", "0xe20b")
	tree.Card("card2", "amdgpu", "0000:c1:00.0", "device/product_name", "AMD Instinct MI300X")
	tree.Card("card2-DP-1", "amdgpu", "0000:c1:00.0")
	tree.Card("card0", "ast", "0000:02:00.0")
	expect(t, Open(tree.Root).Devices(), []protocol.Device{
		{UUID: "PCI-0000:c1:00.0", Name: "AMD Instinct MI300X", Index: 2, Minor: -1},
		{UUID: "PCI-0000:03:00.0", Name: "Intel GPU e20b", Index: 10, Minor: -1},
	})
}

func TestAMD(t *testing.T) {
	tree := drmtest.New(t)
	const slot = "0000:c1:00.0"
	tree.Card("card1", "amdgpu", slot, "device/gpu_busy_percent", "87", "device/mem_busy_percent", "n/a",
		"device/mem_info_vram_used", "1024", "device/mem_info_vram_total", "4096",
		"device/hwmon/hwmon3/power1_input", "412000000", "device/hwmon/hwmon3/power1_cap", "750000000",
		"device/hwmon/hwmon3/temp2_input", "61000", "device/hwmon/hwmon3/freq1_input", "2100000000")
	graphics := func(ns int) {
		text := fmt.Sprintf("drm-memory-vram:\t2068 KiB\ndrm-memory-gtt: \t8192 KiB\ndrm-engine-gfx:\t%d ns\n", ns)
		tree.Client(7, 3, slot, 1, text)
		tree.Client(7, 4, slot, 1, text) // a duplicate
		tree.Client(8, 3, slot, 1, text) // inherited
	}
	m := Open(tree.Root)
	graphics(5e9)
	expect(t, readAll(m, 1, 7, 8), []protocol.State{{
		UUID: "PCI-" + slot, Processes: []protocol.Process{{PID: 7, Memory: 2068 << 10}},
		Values: values{
			recorder.GPUBusy: 87, recorder.GPUMemoryUsed: 1024, recorder.GPUMemoryTotal: 4096, recorder.GPUPower: 412000,
			recorder.GPUPowerLimit: 750000, recorder.GPUTemperature: 61, recorder.GPUClock: 2100,
		},
	}})
	for i, step := range []struct{ ns, percent int }{{5.25e9, 25}, {5e9, 0}, {5.75e9, 50}} {
		graphics(step.ns)
		expect(t, readAll(m, int64(2+i), 7, 8)[0].Busy, map[int]int64{7: int64(step.percent)})
	}

	tree.Link("proc/7/fd/9", "/dev/kfd")
	expect(t, readAll(m, 5, 7)[0].Busy, map[int]int64(nil))
	tree.Card("card1", "amdgpu", slot, "device/power/runtime_status", "suspended")
	expect(t, readAll(m, 6)[0].Values, values{recorder.GPUBusy: 0})
	if err := os.RemoveAll(filepath.Join(tree.Root, "sys/class/drm/card1")); err != nil {
		t.Fatal(err)
	}
	expect(t, readAll(m, 7)[0].Lost, true)
}

func TestIntel(t *testing.T) {
	tree := drmtest.New(t)
	const integrated, discrete = "0000:00:02.0", "0000:03:00.0"
	advance := func(n int) {
		tree.Card("card0", "i915", integrated, "gt_act_freq_mhz", "1300", "gt/gt0/rc6_residency_ms", fmt.Sprint(1800*n))
		tree.Card("card1", "xe", discrete, "device/tile0/gt0/freq0/act_freq", "2850", "device/tile0/gt0/gtidle/idle_residency_ms", "5",
			"device/hwmon/hwmon1/energy1_input", fmt.Sprint(300_000_000*n), "device/hwmon/hwmon1/power1_max", "0")
		tree.Client(7, 3, integrated, 1, fmt.Sprintf("drm-engine-render:\t%d ns\ndrm-engine-video:\t%d ns\ndrm-engine-capacity-video:\t2\n"+
			"drm-total-system0:\t8 MiB\ndrm-resident-system0:\t3 MiB\n", 100_000_000*n, 400_000_000*n))
		tree.Client(7, 4, discrete, 1, fmt.Sprintf("drm-resident-gtt:\t192 KiB\ndrm-resident-vram0:\t16 MiB\ndrm-resident-vram1:\t5\n"+
			"drm-cycles-ccs:\t%d\ndrm-total-cycles-ccs:\t%d\ndrm-engine-capacity-ccs:\t4\n", 3000*n, 1000*n))
	}
	advance(1)
	m := Open(tree.Root)
	expect(t, readAll(m, 1, 7)[0].Values, values{recorder.GPUClock: 1300})
	advance(2)
	expect(t, readAll(m, 3, 7), []protocol.State{{
		UUID: "PCI-" + integrated, Values: values{recorder.GPUClock: 1300, recorder.GPUBusy: 10},
		Processes: []protocol.Process{{PID: 7, Memory: 3 << 20}}, Busy: map[int]int64{7: 10},
	}, {
		UUID: "PCI-" + discrete, Values: values{recorder.GPUClock: 2850, recorder.GPUBusy: 100, recorder.GPUPower: 150000},
		Processes: []protocol.Process{{PID: 7, Memory: 16<<20 + 5}}, Busy: map[int]int64{7: 75},
	}})
}

func FuzzClient(f *testing.F) {
	f.Add("drm-pdev: 0000:03:00.0\ndrm-client-id: 3\ndrm-engine-gfx: 5 ns\ndrm-memory-vram: 18446744073709551615\ndrm-engine-capacity-gfx: 0\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, _ := parseClient(text)
		for name, e := range c.engines {
			if e.capacity == 0 {
				t.Errorf("%q has no capacity", name)
			}
		}
		if c.memory < -1 {
			t.Errorf("%d bytes", c.memory)
		}
	})
}
