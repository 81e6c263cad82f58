// Package iokit reads a Mac's GPUs from the I/O Registry, and answers as the NVML helper does. Apple does not document
// the properties; they are those that Activity Monitor shows.
package iokit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

// An Entry is an object of the registry. A property is a string, an int64, a []any or a map[string]any.
type Entry struct {
	ID         uint64
	Properties map[string]any
	Children   []Entry
}

// The properties that are read, of a GPU and of its children, one for each connection of a process.
const (
	keyModel      = "model"
	keyClass      = "IOClass"
	keyStatistics = "PerformanceStatistics"
	keyCreator    = "IOUserClientCreator" // "pid 168, WindowServer"
	keyUsage      = "AppUsage"
)

// A Machine has the GPUs that were there when it was opened. One goroutine uses it at a time.
type Machine struct {
	accelerators func() []Entry
	devices      []protocol.Device
	before       map[string]reading // by UUID
}

type reading struct {
	at   time.Time
	used map[uint64]int64 // nanoseconds, by connection
}

// New takes a function that reads the entries of class IOAccelerator.
func New(accelerators func() []Entry) *Machine {
	m := &Machine{accelerators: accelerators, before: map[string]reading{}}
	for i, e := range accelerators() {
		model, _ := e.Properties[keyModel].(string)
		class, _ := e.Properties[keyClass].(string)
		m.devices = append(m.devices, protocol.Device{UUID: e.uuid(), Name: cmp.Or(model, class, "GPU"), Index: i, Minor: -1})
	}
	return m
}

func (e Entry) uuid() string { return fmt.Sprintf("IOKit-%#x", e.ID) }

// Devices lists the GPUs.
func (m *Machine) Devices() []protocol.Device { return m.devices }

// Answer describes the GPUs of a request, and their use by those processes.
func (m *Machine) Answer(request protocol.Request, pids []int, now time.Time) (states []protocol.State) {
	entries := m.accelerators()
	for _, d := range m.devices {
		read := slices.Contains(request.Read, d.UUID)
		if !read && !slices.Contains(request.List, d.UUID) {
			continue
		}
		i := slices.IndexFunc(entries, func(e Entry) bool { return e.uuid() == d.UUID })
		state := protocol.State{UUID: d.UUID, Lost: i < 0}
		if !state.Lost {
			connections := entries[i].connections(pids)
			for _, c := range connections {
				if p := (protocol.Process{PID: c.pid, Memory: -1}); !slices.Contains(state.Processes, p) {
					state.Processes = append(state.Processes, p)
				}
			}
			if read {
				state.Values, state.Busy = entries[i].values(), m.busy(d.UUID, connections, now)
			}
		}
		states = append(states, state)
	}
	return states
}

func (e Entry) values() map[recorder.Metric]int64 {
	statistics, _ := e.Properties[keyStatistics].(map[string]any)
	values := map[recorder.Metric]int64{}
	if busy, ok := statistics["Device Utilization %"].(int64); ok && 0 <= busy && busy <= 100 {
		values[recorder.GPUBusy] = busy
	}
	if bytes, ok := statistics["In use system memory"].(int64); ok && bytes >= 0 {
		values[recorder.GPUMemoryUsed] = bytes
	}
	return values
}

type connection struct {
	id      uint64
	pid     int
	used    int64
	counted bool // only Apple's own GPUs count a connection's time
}

func (e Entry) connections(pids []int) (found []connection) {
	for _, child := range e.Children {
		c := connection{id: child.ID}
		creator, _ := child.Properties[keyCreator].(string)
		if _, err := fmt.Fscanf(strings.NewReader(creator), "pid %d,", &c.pid); err != nil || !slices.Contains(pids, c.pid) {
			continue
		}
		var queues []any
		queues, c.counted = child.Properties[keyUsage].([]any)
		for _, queue := range queues {
			fields, _ := queue.(map[string]any)
			used, _ := fields["accumulatedGPUTime"].(int64)
			c.used += used
		}
		found = append(found, c)
	}
	return found
}

// busy returns each process's share of the time since the last read, or nil if that is unknown.
func (m *Machine) busy(uuid string, connections []connection, now time.Time) map[int]int64 {
	before, after := m.before[uuid], reading{now, map[uint64]int64{}}
	m.before[uuid] = after
	used := map[int]float64{}
	for _, c := range connections {
		// A connection's sum falls when one of its queues is destroyed.
		if old, seen := before.used[c.id]; seen && c.counted {
			used[c.pid] += float64(max(0, c.used-old))
		}
		after.used[c.id] = c.used
	}
	if len(used) == 0 || !now.After(before.at) {
		return nil
	}
	busy := map[int]int64{}
	for pid, nanoseconds := range used {
		busy[pid] = int64(min(100, 100*nanoseconds/float64(now.Sub(before.at))+0.5))
	}
	return busy
}
