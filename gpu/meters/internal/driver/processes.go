//go:build linux && cgo

package driver

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static int list_processes(const char *function, void *device, unsigned *count, void *entries) {
	int (*list)(void *, unsigned *, void *) = dlsym(RTLD_DEFAULT, function);
	return list(device, count, entries);
}
*/
import "C"

import (
	"math"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"xtop/gpu/meters/internal/protocol"
)

const maxProcesses = 4096

type processState struct {
	// oddProcessList is set for driver 535, some of whose releases fill the _v3 lists with longer entries.
	oddProcessList bool
	listings       int
	listInUse      [3]bool
	lastSample     uint64 // the time of the newest utilisation sample, in microseconds
}

// processes lists the device's users, each once.
func (d *device) processes() []protocol.Process {
	var found []protocol.Process
	for i, list := range []struct {
		function string
		call     func() ([]nvml.ProcessInfo, nvml.Return)
	}{
		{"nvmlDeviceGetComputeRunningProcesses", d.handle.GetComputeRunningProcesses},
		{"nvmlDeviceGetGraphicsRunningProcesses", d.handle.GetGraphicsRunningProcesses},
		{"nvmlDeviceGetMPSComputeRunningProcesses", d.handle.GetMPSComputeRunningProcesses},
	} {
		if i > 0 && !d.listInUse[i] && d.listings%slowEvery != 0 {
			continue
		}
		switch {
		case d.oddProcessList:
			list.function += "_v2"
			list.call = func() ([]nvml.ProcessInfo, nvml.Return) { return listVersion2(list.function, d.handle) }
		case exported(list.function + "_v3"): // go-nvml calls the newest
			list.function += "_v3"
		case exported(list.function + "_v2"):
			list.function += "_v2"
		}
		entries, _ := get(d, list.function, list.call)
		d.listInUse[i] = len(entries) > 0
		for _, entry := range entries {
			p := protocol.Process{PID: int(entry.Pid), Memory: -1}
			if entry.UsedGpuMemory <= math.MaxInt64 {
				p.Memory = int64(entry.UsedGpuMemory)
			}
			if !slices.ContainsFunc(found, func(other protocol.Process) bool { return other.PID == p.PID }) {
				found = append(found, p)
			}
		}
	}
	d.listings++
	return found
}

// listVersion2 calls a function that go-nvml does not offer once the library has a newer one.
func listVersion2(function string, device nvml.Device) ([]nvml.ProcessInfo, nvml.Return) {
	name := C.CString(function)
	defer C.free(unsafe.Pointer(name))
	handle := reflect.ValueOf(device).FieldByName("Handle").UnsafePointer()
	entries := make([]nvml.ProcessInfo, maxProcesses)
	count := C.unsigned(len(entries))
	status := nvml.Return(C.list_processes(name, handle, &count, unsafe.Pointer(&entries[0])))
	if status != nvml.SUCCESS {
		return nil, status
	}
	return entries[:min(count, maxProcesses)], status
}

// busyProcesses returns each pid's share of time since the last call, or nil.
func (d *device) busyProcesses() map[int]int64 {
	// Older samples are of no use, and asking from 0 would average over all that the driver keeps.
	since := max(d.lastSample, uint64(time.Now().Add(-2*time.Second).UnixMicro()))
	var samples []nvml.ProcessUtilizationSample
	ok := d.try("nvmlDeviceGetProcessUtilization", "", func() (status nvml.Return) {
		defer func() {
			if recover() != nil { // go-nvml slices out of range when the list grows between its two calls
				status = nvml.ERROR_INSUFFICIENT_SIZE
			}
		}()
		if samples, status = d.gpu.GetProcessUtilization(since); status == nvml.ERROR_NOT_FOUND {
			samples, status = nil, nvml.SUCCESS // all idle
		}
		return status
	})
	if !ok {
		return nil
	}
	busy, counts := map[int]int64{}, map[int]int64{}
	for _, s := range samples {
		if s.Pid != 0 && s.SmUtil <= 100 { // some drivers pad the list with zeros or garbage
			busy[int(s.Pid)] += int64(s.SmUtil)
			counts[int(s.Pid)]++
			d.lastSample = max(d.lastSample, s.TimeStamp)
		}
	}
	for pid, count := range counts {
		busy[pid] /= count
	}
	return busy
}
