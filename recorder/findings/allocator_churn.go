package findings

import (
	"fmt"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
)

func isDeviceMemory(op recorder.Operation) bool {
	return op.Kind == recorder.CallDriver && !strings.HasPrefix(op.Name, "cuMemcpy")
}

// allocatorChurn wants memory to be given back too: a pool that only grows is warming up.
func allocatorChurn(_ *scene, p *process) verdict {
	all, chief := p.calls(isDeviceMemory)
	freed, _ := p.calls(func(op recorder.Operation) bool {
		return isDeviceMemory(op) && (strings.Contains(op.Name, "Free") || op.Name == "cuMemUnmap")
	})
	if 10*freed.Count < all.Count {
		return verdict{}
	}
	return verdict{
		cost:     p.claim(all.Time),
		evidence: fmt.Sprintf("The driver spent %s on %s of %s to allocate and free memory, mostly %s.", took(all.Time), format.Plural(all.Count, "call"), p, chief.Name),
		advice:   "Keep buffers, and do not call empty_cache() in the loop. If PyTorch's cache is fragmented, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
	}
}
