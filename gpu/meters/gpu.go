//go:build linux || darwin

package meters

import (
	"fmt"
	"maps"
	"slices"

	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

// xidMeanings describes the errors that a user is likely to meet.
var xidMeanings = map[uint64]string{
	13:  "a kernel raised an exception",
	31:  "a kernel used a bad address",
	43:  "a program's fault stopped its work",
	45:  "work was cleaned up after an earlier error",
	48:  "double-bit ECC error",
	63:  "a memory row was marked for remapping",
	64:  "remapping a memory row failed",
	74:  "NVLink error",
	79:  "the GPU fell off the bus",
	92:  "many single-bit ECC errors",
	94:  "contained memory error",
	95:  "uncontained memory error",
	119: "the GPU's system processor timed out",
	120: "error in the GPU's system processor",
}

// A gpu is a device that is being read. It outlives helpers.
type gpu struct {
	protocol.Device
	lost      bool
	xids      int64
	eccFailed *int64 // nil until read
}

func (g *gpu) label() string { return fmt.Sprint("GPU", g.Index) }

// emit turns a state into events.
func (g *gpu) emit(sink recorder.Sink, now recorder.Time, state protocol.State, job *owners) {
	reading := func(metric recorder.Metric, pid int, value int64) {
		sink.Emit(&recorder.Reading{Time: now, Metric: metric, GPU: g.UUID, PID: pid, Value: value})
	}
	for _, text := range g.news(state) {
		sink.Emit(&recorder.Notice{Time: now, Probe: probeName, Text: g.label() + ": " + text})
	}
	for _, metric := range slices.Sorted(maps.Keys(state.Values)) {
		reading(metric, 0, state.Values[metric])
	}
	if state.Xids != nil {
		reading(recorder.GPUXidErrors, 0, g.xids)
	}

	busy, allPlaced := placeBusy(state, job)
	seen := map[int]bool{}
	for _, p := range state.Processes {
		pid, ok := job.find(p.PID)
		if !ok || seen[pid] {
			continue
		}
		seen[pid] = true
		if p.Memory >= 0 {
			reading(recorder.GPUMemoryUsed, pid, p.Memory)
		}
		if percent, active := busy[pid]; active || allPlaced {
			reading(recorder.GPUBusy, pid, percent)
		}
	}
}

// placeBusy returns the activity of the job's processes by our pids. A process without any is idle only if all
// activity could be placed: the rest may be its own, under a number that we cannot verify.
func placeBusy(state protocol.State, job *owners) (busy map[int]int64, allPlaced bool) {
	busy, allPlaced = map[int]int64{}, state.Busy != nil
	for driverPID, percent := range state.Busy {
		if pid, ok := job.find(driverPID); ok {
			busy[pid] = percent
		} else if !slices.ContainsFunc(state.Processes, func(p protocol.Process) bool { return p.PID == driverPID }) {
			allPlaced = false
		}
	}
	return busy, allPlaced
}

// news returns what went wrong since the last state, in words, and counts it.
func (g *gpu) news(state protocol.State) []string {
	var news []string
	g.xids += int64(len(state.Xids))
	for _, code := range slices.Compact(slices.Sorted(slices.Values(state.Xids))) {
		text := fmt.Sprint("Xid ", code)
		if meaning, ok := xidMeanings[code]; ok {
			text += " (" + meaning + ")"
		}
		news = append(news, text)
	}
	if count, ok := state.Values[recorder.GPUECCFailed]; ok {
		if g.eccFailed != nil && count > *g.eccFailed {
			news = append(news, fmt.Sprintf("uncorrected ECC errors rose to %d", count))
		}
		g.eccFailed = &count
	}
	if state.Lost && !g.lost {
		news = append(news, "lost by the driver")
	}
	g.lost = state.Lost
	return news
}
