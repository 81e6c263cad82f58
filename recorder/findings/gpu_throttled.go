package findings

import (
	"fmt"

	"xtop/recorder"
	"xtop/recorder/query"
)

// NVML's clock event reasons.
const (
	powerCap    = 0x4
	slowdown    = 0x8 | 0x80 // by the hardware, as when the power supply asks for it
	temperature = 0x20 | 0x40
)

// usualUnderCap is the share of its highest clock down to which a healthy GPU goes under its own power limit.
const usualUnderCap = 0.65

func gpuThrottled(s *scene, p *process) verdict {
	if p.busy == 0 {
		return verdict{}
	}
	device := s.onlyGPU(p)
	clock, _ := s.meter(p.Host, recorder.GPUClock, device)
	reasons, _ := s.meter(p.Host, recorder.GPUClockReasons, device)
	bits := reasons.Max | reasons.Last
	if bits&(powerCap|slowdown|temperature) == 0 || clock.Readings == 0 {
		return verdict{}
	}
	highest, known := s.session.Latest(recorder.GPUClockLimit, device, 0, query.Filter{To: s.to, Hosts: []string{p.Host}})
	if !known {
		seen, _ := s.whole.meter(p.Host, recorder.GPUClock, device)
		highest = seen.Max
	}
	speed := clock.Mean / float64(max(1, highest))
	var why, advice string
	switch {
	case bits&temperature != 0:
		why, advice = "its temperature", "Check the node's cooling, or move the job to another GPU."
	case bits&slowdown != 0:
		why, advice = "a hardware slowdown", "Check the node's power supply and cooling, or move the job to another GPU."
	case bits&powerCap != 0 && speed < usualUnderCap:
		why, advice = "its power limit", "Compare the limit with the default in nvidia-smi -q -d POWER."
	default:
		return verdict{}
	}
	return verdict{
		cost: share(p.busy, 1-speed), advice: advice,
		evidence: fmt.Sprintf("The GPU of %s ran at %.0f of its %d MHz, held down by %s.", p, clock.Mean, highest, why),
	}
}
