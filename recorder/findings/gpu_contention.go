package findings

import (
	"fmt"

	"xtop/internal/format"
	"xtop/recorder"
)

// contextMemory is less than any process with a CUDA context holds.
const contextMemory = 200 << 20

// gpuContention wants two witnesses. NVML says that another process ran, but roughly and late; the job's kernels show
// the time slices that they sat out, but they also differ by their inputs.
func gpuContention(s *scene, p *process) verdict {
	if p.stretched == 0 {
		return verdict{}
	}
	others := func(metric recorder.Metric) (rest float64) {
		whole, _ := s.meter(p.Host, metric, p.device)
		told := false
		for _, m := range s.meters() {
			if m.Metric == metric && m.GPU == p.device && m.PID != 0 {
				whole.Mean, told = whole.Mean-m.Mean, true
			}
		}
		if !told {
			return 0
		}
		return whole.Mean
	}
	busy, memory := others(recorder.GPUBusy), others(recorder.GPUMemoryUsed)
	if memory < contextMemory {
		return verdict{}
	}
	const leeway = 1.5
	return verdict{
		cost: min(p.stretched, share(p.life, leeway*busy/100)),
		evidence: fmt.Sprintf("Processes outside the job hold %s of the GPU of %s and kept it %.0f%% busy. Its kernels ran %s longer than at their fastest.",
			format.Bytes(int64(memory)), p, busy, took(p.stretched)),
		advice: "Find them with nvidia-smi, and give each job its own GPU or MIG instance.",
	}
}
