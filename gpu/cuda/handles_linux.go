package cuda

import (
	"xtop/gpu/cuda/internal/census"
	"xtop/internal/target"
)

// KernelName returns the name that launches give the kernel behind a handle of the driver's, or "" if it cannot be read.
func KernelName(p *target.Process, handle uint64) string { return census.NameOf(p, handle) }
