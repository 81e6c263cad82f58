package recorder

// Metric names a quantity that is read at intervals. Its last word is its unit.
type Metric string

// Metrics of the whole job, and of xtop itself. 100 percent of CPU is one core.
const (
	JobCPU  Metric = "job.cpu.percent"
	JobRSS  Metric = "job.rss.bytes"
	SelfCPU Metric = "xtop.cpu.percent"
	SelfRSS Metric = "xtop.rss.bytes"
)

// Metrics of the job's busiest threads, from the processor's counters.
const (
	JobIPC         Metric = "job.ipc.thousandths"          // instructions per cycle
	JobCacheMisses Metric = "job.cache.misses.thousandths" // of the last level, per 1,000 instructions
)

// Metrics of one GPU. GPUBusy and GPUMemoryUsed are also read for each of the job's processes on it.
const (
	GPUBusy         Metric = "gpu.busy.percent"
	GPUMemoryUsed   Metric = "gpu.memory.used.bytes"
	GPUMemoryTotal  Metric = "gpu.memory.total.bytes"
	GPUPower        Metric = "gpu.power.milliwatts"
	GPUPowerLimit   Metric = "gpu.power.limit.milliwatts"
	GPUTemperature  Metric = "gpu.temperature.celsius"
	GPUClock        Metric = "gpu.clock.sm.megahertz"
	GPUClockLimit   Metric = "gpu.clock.sm.max.megahertz"
	GPUClockReasons Metric = "gpu.clock.reasons.bits" // NVML's clock event reasons
	GPUPCIeTx       Metric = "gpu.pcie.tx.bytes_per_second"
	GPUPCIeRx       Metric = "gpu.pcie.rx.bytes_per_second"
	GPUNVLinkTx     Metric = "gpu.nvlink.tx.bytes_per_second"
	GPUNVLinkRx     Metric = "gpu.nvlink.rx.bytes_per_second"
	GPUECCCorrected Metric = "gpu.ecc.corrected.count"
	GPUECCFailed    Metric = "gpu.ecc.uncorrected.count"
	GPUXidErrors    Metric = "gpu.xid.count"
	GPUSMActive     Metric = "gpu.sm.active.percent"
	GPUSMOccupancy  Metric = "gpu.sm.occupancy.percent"
	GPUTensorActive Metric = "gpu.tensor.active.percent"
	GPUDRAMActive   Metric = "gpu.dram.active.percent"
)

// A Reading is one value of a metric. A value that cannot be read is not emitted, so views show it as unknown.
type Reading struct {
	Time   Time
	Metric Metric
	GPU    string // UUID; empty for a metric of the host
	PID    int    // 0 for the whole GPU or job
	Value  int64
}

// A GPU describes a device. Other events refer to it by UUID, because CUDA numbers devices anew in each process.
type GPU struct {
	Time  Time   `col:"1,delta"`
	UUID  string `col:"2"` // as nvidia-smi prints it: "GPU-…"
	Index int    `col:"3"` // nvidia-smi's
	Name  string `col:"4"`
}

func (*Reading) isEvent() {}
func (*GPU) isEvent()     {}
