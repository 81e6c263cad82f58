package perf

import "xtop/probes/internal/perfevent"

const (
	maxRing  = 2 << 20
	goodRing = 128 << 10 // the smallest that leaves a useful copy of the stack
	minRing  = 16 << 10

	ringsTarget = 16 << 20 // all rings together, where that leaves each a good size
	ringsLimit  = 32 << 20

	maxDescriptors = 4096
)

// ringSize returns the bytes of each ring on a machine with that many CPUs: a power of two.
func ringSize(cpus int) int {
	size := maxRing
	for size > goodRing && size*cpus > ringsTarget || size > minRing && size*cpus > ringsLimit {
		size /= 2
	}
	return size
}

// recordSize returns the bytes that a sample takes in a ring, however little of its stack is used.
func recordSize(ring int) int { return min(perfevent.MaxRecord, ring/4) }

// descriptorBudget leaves most of the process's limit to mapped files and the recording.
func descriptorBudget(limit uint64) int { return int(min(maxDescriptors, limit/2)) }

// canInherit reports whether an event for each thread on each CPU, which is what the kernel demands of events that
// new threads inherit, fits the budget. Otherwise each busy thread gets one event and one ring.
func canInherit(threads, cpus, descriptors int) bool { return (threads+1)*cpus <= descriptors }

// maxBusyThreads returns how many threads may have a ring of their own at once.
func maxBusyThreads(ring, descriptors int) int { return min(ringsLimit/ring, descriptors) }
