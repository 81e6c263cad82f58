package session

import "slices"

// The probes of this version, as --probes names them.
const (
	ProbeCPU    = "cpu"
	ProbePython = "python"
	ProbeGPU    = "gpu"
	ProbeCUDA   = "cuda"
)

// Probes lists every probe, in the order in which they are shown.
var Probes = []string{ProbeCPU, ProbePython, ProbeGPU, ProbeCUDA}

// Options say what to collect.
type Options struct {
	Probes    []string // empty for all
	Hz        int
	CPUSource string // "ebpf", "perf" or "stop"; empty for the best that works
	GPUFull   bool
	Budget    float64 // the share of the target's time that collectors may take: 0.03 is 3%
	NoInject  bool
	MaxSize   int64 // of the recording, in bytes; 0 for no limit
}

func (o Options) wants(probe string) bool {
	switch {
	case probe == ProbeCUDA && o.NoInject:
		return false
	case probe == ProbeCPU && slices.Contains(o.Probes, ProbePython) && !slices.Contains(o.Probes, ProbeCUDA):
		return true // Python frames are parts of another probe's stacks
	}
	return len(o.Probes) == 0 || slices.Contains(o.Probes, probe)
}

// budgets divides the one budget. CPU sampling needs little of it. The CUDA collector is told the whole, and leaves
// room in it for sampling and for its own fixed costs.
func (o Options) budgets() (cpu, cuda float64) {
	switch {
	case !o.wants(ProbeCUDA):
		return o.Budget, 0
	case !o.wants(ProbeCPU):
		return 0, o.Budget
	}
	return o.Budget / 3, o.Budget
}
