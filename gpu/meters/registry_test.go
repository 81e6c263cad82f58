package meters

import (
	"reflect"
	"testing"
	"time"

	"xtop/gpu/meters/internal/iokit"
	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

func connection(id uint64, creator string, used ...time.Duration) iokit.Entry {
	queues := []any{"not a dictionary"}
	for _, d := range used {
		queues = append(queues, map[string]any{"API": "Metal", "accumulatedGPUTime": int64(d)})
	}
	return iokit.Entry{ID: id, Properties: map[string]any{"IOUserClientCreator": creator, "AppUsage": queues}}
}

func TestAppleGPU(t *testing.T) {
	const ms = time.Millisecond
	entries := []iokit.Entry{{
		ID: 0x100000a1c,
		Properties: map[string]any{
			"model": "Apple M3", "IOClass": "AGXAcceleratorG15G",
			"PerformanceStatistics": map[string]any{"Device Utilization %": int64(59), "In use system memory": int64(6 << 30)},
		},
		Children: []iokit.Entry{connection(1, "pid 10, python", 100*ms), connection(2, "pid 10, python"), connection(3, "pid 11, a, b", 900*ms), {ID: 4}},
	}}
	m := iokit.New(func() []iokit.Entry { return entries })
	device := protocol.Device{UUID: "IOKit-0x100000a1c", Name: "Apple M3", Minor: -1}
	if got := m.Devices(); len(got) != 1 || got[0] != device {
		t.Fatalf("got %v", got)
	}
	now := time.Now()
	expect := func(want protocol.State) {
		t.Helper()
		now, want.UUID = now.Add(2*time.Second), device.UUID
		if got := m.Answer(protocol.Request{Read: []string{device.UUID}}, []int{10, 11}, now); !reflect.DeepEqual(got, []protocol.State{want}) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	users := []protocol.Process{{PID: 10, Memory: -1}, {PID: 11, Memory: -1}}
	expect(protocol.State{Values: map[recorder.Metric]int64{recorder.GPUBusy: 59, recorder.GPUMemoryUsed: 6 << 30}, Processes: users})

	entries[0].Properties["PerformanceStatistics"] = map[string]any{"Device Utilization %": int64(101), "In use system memory": "much"}
	entries[0].Children = []iokit.Entry{
		connection(1, "pid 10, python", 300*ms, 400*ms), connection(2, "pid 10, python", 200*ms), connection(3, "pid 11, a, b"),
		connection(5, "pid 168, WindowServer", time.Hour),
	}
	expect(protocol.State{Values: map[recorder.Metric]int64{}, Processes: users, Busy: map[int]int64{10: 40, 11: 0}})

	entries = nil
	expect(protocol.State{Lost: true})
}
