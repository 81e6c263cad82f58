//go:build linux && cgo

package driver

import (
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

// slowEvery is the number of reads between two of the things that rarely change. Each call takes a millisecond or two.
const slowEvery = 5

// A device is a GPU, or one MIG instance of a GPU.
type device struct {
	protocol.Device
	handle   nvml.Device // for memory and processes
	gpu      nvml.Device // the physical one
	instance int         // MIG's GPU instance id; -1 for a whole GPU

	unsupported map[string]bool
	lost        bool
	reads       int
	xids        []uint64 // nil until they are watched
	processState
	activityState
}

// exported reports whether the library has a function. go-nvml leaves binding to the loader, which ends the
// process at the first call of one that is missing.
func exported(function string) bool { return nvml.Extensions().LookupSymbol(function) == nil }

// devicesOf returns the GPU's MIG instances if it has any, and otherwise the GPU.
func devicesOf(gpu nvml.Device, index int, driverVersion string) []*device {
	var devices []*device
	add := func(handle nvml.Device, instance int) {
		d := &device{handle: handle, gpu: gpu, instance: instance, unsupported: map[string]bool{}}
		d.Index, d.Minor, d.Name = index, -1, "GPU"
		d.oddProcessList = strings.HasPrefix(driverVersion, "535.")
		if minor, ok := get(d, "nvmlDeviceGetMinorNumber", gpu.GetMinorNumber); ok {
			d.Minor = minor
		}
		if name, ok := get(d, "nvmlDeviceGetName", handle.GetName); ok {
			d.Name = name
		}
		var ok bool
		if d.UUID, ok = get(d, "nvmlDeviceGetUUID", handle.GetUUID); ok {
			devices = append(devices, d)
		}
	}
	for slot := range migSlots(gpu) {
		if handle, status := gpu.GetMigDeviceHandleByIndex(slot); status == nvml.SUCCESS {
			if id, status := handle.GetGpuInstanceId(); status == nvml.SUCCESS {
				add(handle, id)
			}
		}
	}
	if len(devices) == 0 {
		add(gpu, -1)
	}
	return devices
}

func migSlots(gpu nvml.Device) int {
	if !exported("nvmlDeviceGetMigMode") { // MIG's functions came in one release
		return 0
	}
	if mode, _, status := gpu.GetMigMode(); status != nvml.SUCCESS || mode != nvml.DEVICE_MIG_ENABLE {
		return 0
	}
	slots, _ := gpu.GetMaxMigDeviceCount()
	return slots
}

// try makes a call of an NVML function, unless it is known not to work. variant tells its uses apart.
func (d *device) try(function, variant string, call func() nvml.Return) bool {
	key := function + variant
	unsupported, known := d.unsupported[key]
	if !known {
		unsupported = !exported(function)
		d.unsupported[key] = unsupported
	}
	if unsupported || d.lost {
		return false
	}
	status := call()
	switch status {
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_NO_PERMISSION, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_ARGUMENT_VERSION_MISMATCH:
		d.unsupported[key] = true
	case nvml.ERROR_GPU_IS_LOST:
		d.lost = true
	}
	return status == nvml.SUCCESS
}

// get is try for a call that returns one value.
func get[T any](d *device, function string, call func() (T, nvml.Return)) (value T, ok bool) {
	ok = d.try(function, "", func() (status nvml.Return) {
		value, status = call()
		return status
	})
	return value, ok
}

type values map[recorder.Metric]int64

// measure stores the result of a call, times scale, as a metric.
func measure[T uint32 | uint64](d *device, v values, metric recorder.Metric, scale int64, function string, call func() (T, nvml.Return)) bool {
	return d.try(function, string(metric), func() nvml.Return {
		value, status := call()
		if status == nvml.SUCCESS && value != ^T(0) { // all ones means "not available"
			v[metric] = int64(value) * scale
		}
		return status
	})
}

func (d *device) read() protocol.State {
	d.lost = false
	state := protocol.State{UUID: d.UUID, Values: values{}, Xids: d.xids}
	d.xids = d.xids[len(d.xids):]
	d.readMemory(state.Values)
	d.readSensors(state.Values)
	if d.reads%slowEvery == 0 {
		d.readSlowValues(state.Values)
	}
	d.readActivity(state.Values)
	state.Processes = d.processes()
	if d.instance < 0 {
		state.Busy = d.busyProcesses()
	}
	d.reads++
	state.Lost = d.lost
	return state
}

func (d *device) readMemory(v values) {
	// The second version leaves the driver's reserve out of what is used, as nvidia-smi does.
	if m, ok := get(d, "nvmlDeviceGetMemoryInfo_v2", d.handle.GetMemoryInfo_v2); ok {
		v[recorder.GPUMemoryUsed], v[recorder.GPUMemoryTotal] = int64(m.Used), int64(m.Total)
	} else if m, ok := get(d, "nvmlDeviceGetMemoryInfo", d.handle.GetMemoryInfo); ok {
		v[recorder.GPUMemoryUsed], v[recorder.GPUMemoryTotal] = int64(m.Used), int64(m.Total)
	}
}

func (d *device) readSensors(v values) {
	if d.instance < 0 {
		measure(d, v, recorder.GPUBusy, 1, "nvmlDeviceGetUtilizationRates", func() (uint32, nvml.Return) {
			rates, status := d.gpu.GetUtilizationRates()
			return rates.Gpu, status
		})
	}
	measure(d, v, recorder.GPUPower, 1, "nvmlDeviceGetPowerUsage", d.gpu.GetPowerUsage)
	measure(d, v, recorder.GPUTemperature, 1, "nvmlDeviceGetTemperature", func() (uint32, nvml.Return) {
		return d.gpu.GetTemperature(nvml.TEMPERATURE_GPU)
	})
	measure(d, v, recorder.GPUClock, 1, "nvmlDeviceGetClockInfo", func() (uint32, nvml.Return) {
		return d.gpu.GetClockInfo(nvml.CLOCK_SM)
	})
	if !measure(d, v, recorder.GPUClockReasons, 1, "nvmlDeviceGetCurrentClocksEventReasons", d.gpu.GetCurrentClocksEventReasons) {
		measure(d, v, recorder.GPUClockReasons, 1, "nvmlDeviceGetCurrentClocksThrottleReasons", d.gpu.GetCurrentClocksThrottleReasons)
	}
}

func (d *device) readSlowValues(v values) {
	measure(d, v, recorder.GPUPowerLimit, 1, "nvmlDeviceGetEnforcedPowerLimit", d.gpu.GetEnforcedPowerLimit)
	measure(d, v, recorder.GPUClockLimit, 1, "nvmlDeviceGetMaxClockInfo", func() (uint32, nvml.Return) {
		return d.gpu.GetMaxClockInfo(nvml.CLOCK_SM)
	})
	for metric, kind := range map[recorder.Metric]nvml.MemoryErrorType{
		recorder.GPUECCCorrected: nvml.MEMORY_ERROR_TYPE_CORRECTED,
		recorder.GPUECCFailed:    nvml.MEMORY_ERROR_TYPE_UNCORRECTED,
	} {
		measure(d, v, metric, 1, "nvmlDeviceGetTotalEccErrors", func() (uint64, nvml.Return) {
			return d.gpu.GetTotalEccErrors(kind, nvml.VOLATILE_ECC)
		})
	}
}
