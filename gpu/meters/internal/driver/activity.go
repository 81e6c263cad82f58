//go:build linux && cgo

package driver

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"xtop/recorder"
)

// minSampleGap is what GPM needs between two samples.
const minSampleGap = 110 * time.Millisecond

// gpmMetrics are computed by the driver from two samples of the counters of Hopper and later GPUs.
var gpmMetrics = []struct {
	id     nvml.GpmMetricId
	metric recorder.Metric
	scale  float64
}{
	{nvml.GPM_METRIC_GRAPHICS_UTIL, recorder.GPUBusy, 1}, // used under MIG, which has no other
	{nvml.GPM_METRIC_SM_UTIL, recorder.GPUSMActive, 1},
	{nvml.GPM_METRIC_SM_OCCUPANCY, recorder.GPUSMOccupancy, 1},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, recorder.GPUTensorActive, 1},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, recorder.GPUDRAMActive, 1},
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, recorder.GPUPCIeTx, 1 << 20},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, recorder.GPUPCIeRx, 1 << 20},
	{nvml.GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, recorder.GPUNVLinkTx, 1 << 20},
	{nvml.GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, recorder.GPUNVLinkRx, 1 << 20},
}

// activityState holds the earlier ends of the differences that give rates.
type activityState struct {
	lastActivity      time.Time
	previous, current nvml.GpmSample // nil without GPM
	havePrevious      bool
	linkCounters      [2]linkCounter
}

type linkCounter struct {
	kibibytes uint64
	at        time.Time
}

// readActivity reads what is measured over an interval, so the first read only starts it.
func (d *device) readActivity(v values) {
	if time.Since(d.lastActivity) < minSampleGap {
		return
	}
	first := d.lastActivity.IsZero()
	d.lastActivity = time.Now()
	if first {
		d.allocateSamples()
	}
	d.readGPM(v)
	if d.instance >= 0 {
		return // the other sources count the whole GPU
	}
	if _, ok := v[recorder.GPUNVLinkTx]; !ok {
		d.readLinkCounters(v)
	}
	if _, ok := v[recorder.GPUPCIeTx]; !ok && !first { // each call watches the bus for 20 ms
		const function = "nvmlDeviceGetPcieThroughput"
		measure(d, v, recorder.GPUPCIeTx, 1024, function, func() (uint32, nvml.Return) {
			return d.gpu.GetPcieThroughput(nvml.PCIE_UTIL_TX_BYTES)
		})
		measure(d, v, recorder.GPUPCIeRx, 1024, function, func() (uint32, nvml.Return) {
			return d.gpu.GetPcieThroughput(nvml.PCIE_UTIL_RX_BYTES)
		})
	}
}

func (d *device) allocateSamples() {
	if support, ok := get(d, "nvmlGpmQueryDeviceSupport", d.gpu.GpmQueryDeviceSupport); !ok || support.IsSupportedDevice == 0 {
		return
	}
	previous, ok := get(d, "nvmlGpmSampleAlloc", nvml.GpmSampleAlloc)
	if current, both := get(d, "nvmlGpmSampleAlloc", nvml.GpmSampleAlloc); ok && both {
		d.previous, d.current = previous, current
	}
}

func (d *device) readGPM(v values) {
	if d.current == nil || !d.takeSample() {
		d.havePrevious = false
		return
	}
	if d.havePrevious {
		query := nvml.GpmMetricsGetType{NumMetrics: uint32(len(gpmMetrics)), Sample1: d.previous, Sample2: d.current}
		for i, m := range gpmMetrics {
			query.Metrics[i].MetricId = uint32(m.id)
		}
		ok := d.try("nvmlGpmMetricsGet", "", func() nvml.Return { return nvml.GpmMetricsGet(&query) })
		for i, m := range gpmMetrics {
			result := query.Metrics[i]
			value := math.Round(result.Value * m.scale)
			_, known := v[m.metric]
			if ok && !known && nvml.Return(result.NvmlReturn) == nvml.SUCCESS && value >= 0 && value < math.MaxInt64 { // not NaN
				v[m.metric] = int64(value)
			}
		}
	}
	d.previous, d.current, d.havePrevious = d.current, d.previous, true
}

func (d *device) takeSample() bool {
	if d.instance >= 0 {
		return d.try("nvmlGpmMigSampleGet", "", func() nvml.Return { return d.current.MigGet(d.gpu, d.instance) })
	}
	return d.try("nvmlGpmSampleGet", "", func() nvml.Return { return d.current.Get(d.gpu) })
}

// readLinkCounters derives NVLink traffic from running totals, which GPUs before Hopper have too.
func (d *device) readLinkCounters(v values) {
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	ok := d.try("nvmlDeviceGetFieldValues", "", func() nvml.Return {
		if status := d.gpu.GetFieldValues(fields); status != nvml.SUCCESS {
			return status
		}
		return nvml.Return(max(fields[0].NvmlReturn, fields[1].NvmlReturn))
	})
	if !ok {
		return
	}
	for i, metric := range []recorder.Metric{recorder.GPUNVLinkTx, recorder.GPUNVLinkRx} {
		before, now := d.linkCounters[i], linkCounter{binary.NativeEndian.Uint64(fields[i].Value[:]), time.Now()}
		if !before.at.IsZero() && now.kibibytes >= before.kibibytes {
			v[metric] = int64(float64(now.kibibytes-before.kibibytes) * 1024 / now.at.Sub(before.at).Seconds())
		}
		d.linkCounters[i] = now
	}
}
